package stack

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"
)

const (
	kafkaVersion   = "4.4.0"
	kafkaSoftware  = "kafka-" + kafkaVersion
	kafkaClusterID = "c2hhcmRzdHJlYW0tbG9jYQ" // any 16 bytes, in base64
)

//go:embed kafka-pom.xml
var kafkaPOM string

type kafkaBuild struct {
	java string
	libs string
}

func installKafka(ctx context.Context) (kafkaBuild, error) {
	java, err := findJava(ctx)
	if err != nil {
		return kafkaBuild{}, err
	}
	dir, err := install(ctx, kafkaSoftware, func(ctx context.Context, in installation) error {
		pom := filepath.Join(in.dir, "pom.xml")
		if err := errors.Join(makePublicFolder(in.dir), writePublicFile(pom, kafkaPOM)); err != nil {
			return err
		}
		return in.maven(ctx, "copy-dependencies", "--file",
			pom, "-Dkafka.version="+kafkaVersion, "-DoutputDirectory=libs")
	})
	return kafkaBuild{java: java, libs: filepath.Join(dir, "libs")}, err
}

func (b kafkaBuild) command(fast bool, args ...string) []string {
	tuning := append(lightJVM(), "-Xms128m", "-Xmx768m", "-XX:-UsePerfData")
	if fast {
		tuning = []string{"-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-XX:-UsePerfData"}
	}
	return slices.Concat([]string{b.java}, tuning, []string{
		"-Djava.io.tmpdir=.", // where the compression libraries unpack themselves
		"-Djava.net.preferIPv4Stack=true",
		"-Dlog4j2.level=INFO",
		"-cp", filepath.Join(b.libs, "*"),
	}, args)
}

func (s *Stack) createApacheKafka(
	ctx context.Context, name string, build kafkaBuild, options KafkaOptions,
) (*Kafka, error) {
	k := &Kafka{}
	var voters []string
	var unformatted []int
	for i := range options.Brokers {
		f, isNew, err := s.openFolder(brokerName(name, i), kafkaSoftware, 2)
		if err != nil {
			return nil, err
		}
		if isNew {
			unformatted = append(unformatted, i)
		}
		voters = append(voters, fmt.Sprintf("%d@%s", i+1, address(f.Ports[1])))
		k.Brokers = append(k.Brokers, &Server{
			folder:     f,
			argv:       build.command(options.Fast, "kafka.Kafka", "server.properties"),
			stopSignal: syscall.SIGTERM,
			probe:      probeBroker(f.Ports[0]),
		})
	}
	var group errgroup.Group
	for _, i := range unformatted {
		f := k.Brokers[i].folder
		group.Go(func() error {
			return build.format(ctx, f, overlay(brokerProperties(f, i+1, voters), options.Properties))
		})
	}
	return k, group.Wait()
}

func brokerName(cluster string, index int) string { return fmt.Sprintf("%s-%d", cluster, index+1) }

func (b kafkaBuild) format(ctx context.Context, f folder, properties map[string]string, options ...string) error {
	err := writeSettings(f.work("server.properties"), properties, func(name, value string) string {
		return name + "=" + value
	})
	if err != nil {
		return err
	}
	argv := b.command(false, "kafka.tools.StorageTool", "format", "--cluster-id", kafkaClusterID, "--config",
		"server.properties")
	cmd := exec.CommandContext(ctx, argv[0], append(argv[1:], options...)...)
	cmd.Dir = f.work()
	if err := run(cmd); err != nil {
		return fmt.Errorf("format Kafka's storage: %w", err)
	}
	return f.commit()
}

func brokerProperties(f folder, id int, voters []string) map[string]string {
	replicas := strconv.Itoa(min(len(voters), 3))
	return map[string]string{
		"process.roles":             "broker,controller",
		"node.id":                   strconv.Itoa(id),
		"log.dirs":                  f.work("data"),
		"listeners":                 "PLAINTEXT://" + address(f.Ports[0]) + ",CONTROLLER://" + address(f.Ports[1]),
		"advertised.listeners":      "PLAINTEXT://" + address(f.Ports[0]),
		"controller.listener.names": "CONTROLLER",
		"controller.quorum.voters":  strings.Join(voters, ","),

		"default.replication.factor":       replicas,
		"offsets.topic.replication.factor": replicas,
		"offsets.topic.num.partitions":     "1",

		// Short waits: to start, to form a group and to apply retention.
		"broker.heartbeat.interval.ms":     "250",
		"group.initial.rebalance.delay.ms": "0",
		"group.min.session.timeout.ms":     "500",
		"log.initial.task.delay.ms":        "1000",
		"log.retention.check.interval.ms":  "5000",
		"server.max.startup.time.ms":       strconv.FormatInt(startTimeout.Milliseconds(), 10),

		"num.network.threads":            "2",
		"num.io.threads":                 "4",
		"background.threads":             "2",
		"group.coordinator.threads":      "1",
		"log.cleaner.dedupe.buffer.size": strconv.Itoa(8 << 20),
		"log.index.size.max.bytes":       strconv.Itoa(1 << 20),
	}
}
