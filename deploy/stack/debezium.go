package stack

import (
	"context"
	_ "embed"
	"errors"
	"path/filepath"
	"strings"
	"syscall"
)

// DebeziumVersion is the release that benchmarks compare with.
const DebeziumVersion = "3.7.1.Final"

const debeziumSoftware = "debezium-" + DebeziumVersion + "-connect-" + kafkaVersion

//go:embed debezium-pom.xml
var debeziumPOM string

// Debezium is a standalone Kafka Connect worker that has the PostgreSQL connector, and runs none yet.
type Debezium struct {
	*Server
}

// StartDebezium starts the named worker, installing and creating it if needed.
func (s *Stack) StartDebezium(ctx context.Context, name string, kafka *Kafka) (*Debezium, error) {
	java, err := findJava(ctx)
	if err != nil {
		return nil, err
	}
	dir, err := install(ctx, debeziumSoftware, func(ctx context.Context, in installation) error {
		pom := filepath.Join(in.dir, "pom.xml")
		if err := errors.Join(makePublicFolder(in.dir), writePublicFile(pom, debeziumPOM)); err != nil {
			return err
		}
		return in.maven(ctx, "copy-dependencies", "--file", pom,
			"-Dkafka.version="+kafkaVersion, "-Ddebezium.version="+DebeziumVersion, "-DoutputDirectory=libs")
	})
	if err != nil {
		return nil, err
	}
	f, err := s.createOnce(name, debeziumSoftware, 1, func(f folder) error {
		return writeSettings(f.work("worker.properties"), map[string]string{
			"bootstrap.servers":            strings.Join(kafka.Addrs(), ","),
			"listeners":                    "http://" + address(f.Ports[0]),
			"key.converter":                "org.apache.kafka.connect.json.JsonConverter",
			"value.converter":              "org.apache.kafka.connect.json.JsonConverter",
			"offset.storage.file.filename": f.work("offsets"),
			"plugin.discovery":             "service_load",

			"connector.client.config.override.policy": "All",
		}, func(name, value string) string { return name + "=" + value })
	})
	if err != nil {
		return nil, err
	}
	d := &Debezium{&Server{
		folder: f,
		// The heap and the collector are those of Kafka's own connect-standalone.sh.
		argv: []string{
			java, "-Xms256M", "-Xmx2G", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20",
			"-XX:InitiatingHeapOccupancyPercent=35",
			"-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15", "-XX:-UsePerfData",
			"-Djava.io.tmpdir=.", "-Djava.net.preferIPv4Stack=true", "-Dlog4j2.level=INFO",
			"-cp", filepath.Join(dir, "libs", "*"), "org.apache.kafka.connect.cli.ConnectStandalone",
			"worker.properties",
		},
		stopSignal: syscall.SIGTERM,
	}}
	d.probe = probeHTTP(d.URL() + "/health")
	return d, d.Start(ctx)
}

// URL is the root of the worker's REST API.
func (d *Debezium) URL() string { return "http://" + d.Addr() }
