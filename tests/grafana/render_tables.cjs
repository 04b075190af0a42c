// Reads table panels with their Prometheus results from stdin, and writes each cell's text and links to stdout.
// Transformations, overrides and formatting are those of @grafana/data. Frames and variables are built here,
// because the Prometheus data source and the template service are not part of that package.
const { window } = new (require("jsdom").JSDOM)("", { url: "http://localhost/" });
Object.assign(globalThis, { window, document: window.document });
const grafana = require("@grafana/data");
const { lastValueFrom } = require("rxjs");

grafana.standardTransformersRegistry.setInit(() =>
  [...new Set(Object.values(grafana.standardTransformers))].map((each) => ({
    id: each.id,
    name: each.name,
    transformation: async () => each,
  })),
);
grafana.locationUtil.initialize({
  config: { appSubUrl: "" },
  getTimeRangeForUrl: () => ({ from: "now-1h", to: "now" }),
  getVariablesUrlParams: () => ({}),
});
const fieldConfigRegistry = new grafana.FieldConfigOptionsRegistry(() =>
  ["displayName", "unit", "mappings", "links"].map((id) => ({
    id,
    name: id,
    path: id,
    process: grafana.identityOverrideProcessor,
    shouldApply: () => true,
  })),
);

/** Return the frame of a query with `format: table`: the time, each label as a string, and the value. */
function buildFrame(refId, series, valueName) {
  const labels = [...new Set(series.flatMap((each) => Object.keys(each.metric)))].sort();
  return grafana.createDataFrame({
    refId,
    fields: [
      { name: "Time", type: "time", values: series.map((each) => each.value[0] * 1000) },
      ...labels.map((name) => ({ name, type: "string", values: series.map((each) => each.metric[name] ?? "") })),
      { name: valueName, type: "number", values: series.map((each) => Number(each.value[1])) },
    ],
  });
}

async function renderTable({ panel, results, variables }) {
  const queries = Object.entries(results);
  const frames = queries.map(([refId, series]) =>
    buildFrame(refId, series, queries.length > 1 ? `Value #${refId}` : "Value"),
  );
  const replaceVariables = (text, scopedVariables) =>
    text.replace(/\$\{([\w.]+)(?::(\w+))?}/g, (match, name, format) => {
      const [root, ...path] = name.split(".");
      let value = variables[name];
      if (root === "__data") {
        const { frame, rowIndex } = scopedVariables.__dataContext.value;
        value = String(grafana.getFieldDisplayValuesProxy({ frame, rowIndex })[path[1]]);
      }
      return value === undefined ? match : format === "percentencode" ? encodeURIComponent(value) : value;
    });
  const [frame, ...otherFrames] = grafana.applyFieldOverrides({
    data: await lastValueFrom(grafana.transformDataFrame(panel.transformations, frames)),
    fieldConfig: panel.fieldConfig,
    fieldConfigRegistry,
    replaceVariables,
    theme: grafana.createTheme(),
  });
  if (otherFrames.length) throw new Error(`the transformations of "${panel.title}" leave several frames`);
  return Array.from({ length: frame.length }, (_, valueRowIndex) => ({
    cells: Object.fromEntries(
      frame.fields.map((field) => [
        grafana.getFieldDisplayName(field, frame),
        grafana.formattedValueToString(field.display(field.values[valueRowIndex])),
      ]),
    ),
    links: frame.fields[0].getLinks({ valueRowIndex }).map((link) => link.href),
  }));
}

const tables = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
Promise.all(tables.map(renderTable)).then((rows) => console.log(JSON.stringify(rows)));
