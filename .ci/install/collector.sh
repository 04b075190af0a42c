# The OpenTelemetry Collector, from its Go modules. It is rebuilt when this script or the manifest changes.
source "$(dirname "$0")/../common.sh"

MANIFEST=$CI_DIR/collector.yaml
SOURCES=$TOOLS/otelcol.sources
[ -x "$TOOLS/bin/otelcol" ] && cat "$0" "$MANIFEST" | cmp --quiet - "$TOOLS/otelcol.made-by" && exit

toolchain go go-nocgo
rm -rf "$SOURCES"
# The builder's own `go mod tidy` would also download every component's test dependencies.
retry env "dist.output_path=$SOURCES" \
  go run go.opentelemetry.io/collector/cmd/builder@v0.167.0 --config "$MANIFEST" --skip-get-modules --skip-compilation
go -C "$SOURCES" mod init otelcol
# x/exp has no releases, and not every module proxy keeps the commit that the Collector requires.
go -C "$SOURCES" mod edit $(sed -nE 's/.*gomod: (\S+) /-require=\1@/p' "$MANIFEST") \
  -require=go.opentelemetry.io/collector/otelcol@v0.167.0 -require=golang.org/x/exp@v0.0.0-20261211212107-2c960c75c82f
# The manifest's queue_batch module predates a change of one field's type, so it is built from an adapted copy.
QUEUE_BATCH=go.opentelemetry.io/collector/processor/queuebatchprocessor
retry go -C "$SOURCES" mod download $QUEUE_BATCH
cp -r --no-preserve=mode "$(go -C "$SOURCES" list -mod=mod -m -f '{{.Dir}}' $QUEUE_BATCH)" "$SOURCES/queuebatch"
sed -i 's/StorageID != nil/StorageID.HasValue()/' "$SOURCES/queuebatch/processor.go"
go -C "$SOURCES" mod edit -replace=$QUEUE_BATCH=./queuebatch
CGO_ENABLED=0 retry go -C "$SOURCES" build -mod=mod -trimpath -ldflags='-s -w' -o otelcol
mv "$SOURCES/otelcol" "$TOOLS/bin/otelcol"
cat "$0" "$MANIFEST" >"$TOOLS/otelcol.made-by"
