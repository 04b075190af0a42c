# Grafana's libraries: @grafana/data, and the dashboard and panel schemas, converted from TypeScript to JSON Schema.
source "$(dirname "$0")/../common.sh"

PREFIX=$TOOLS/grafana
cmp --quiet "$0" "$PREFIX/made-by.sh" && exit

toolchain npm nodejs=26
rm -rf "$PREFIX"
mkdir -p "$PREFIX"
retry npm install --silent --ignore-scripts --no-audit --no-fund --prefix "$PREFIX" \
  @grafana/data@13.2.3 @grafana/schema@13.2.3 jsdom@31.3.0 ts-json-schema-generator@2.10.0

convert() {
  "$PREFIX/node_modules/.bin/ts-json-schema-generator" --no-type-check --jsDoc none --path "$2" --out "$PREFIX/$1.json"
}
types=$PREFIX/node_modules/@grafana/schema/dist/types/raw
convert dashboard "$types/dashboard/x/types.gen.d.ts"
for panel in stat statetimeline table timeseries; do
  convert "$panel" "$types/composable/$panel/panelcfg/x/types.gen.d.ts"
done
cp "$0" "$PREFIX/made-by.sh"
