# An Apache Kafka broker, from its jars on Maven Central. `kafka-java CLASS` runs one of their classes.
source "$(dirname "$0")/../common.sh"

JARS=$TOOLS/kafka
cat "$0" "$CI_DIR/kafka.pom.xml" | cmp --quiet - "$JARS/made-by" && exit

command -v mvn >/dev/null || from_debian default-jre-headless maven
rm -rf "$JARS"
retry mvn --quiet --batch-mode --file "$CI_DIR/kafka.pom.xml" \
  org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies -DoutputDirectory="$JARS"

cat >"$TOOLS/bin/kafka-java" <<SCRIPT
#!/bin/sh
exec java -Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp "$JARS/*" "\$@"
SCRIPT
chmod +x "$TOOLS/bin/kafka-java"
cat "$0" "$CI_DIR/kafka.pom.xml" >"$JARS/made-by"
