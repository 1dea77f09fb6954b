package stack

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
)

type embeddedKafkaConfig struct {
	Port       int
	Properties map[string]string
}

func (s *Stack) createEmbeddedKafka(name string, options KafkaOptions) (*Kafka, error) {
	if options.Brokers > 1 {
		return nil, errors.New("a cluster of several brokers needs Apache Kafka\n" +
			"install Java 17 and Maven, and set SHARDSTREAM_KAFKA=real")
	}
	const configFile = "broker.json"
	f, err := s.createOnce(brokerName(name, 0), "the embedded broker", 1, func(f folder) error {
		return writeJSON(f.work(configFile), embeddedKafkaConfig{Port: f.Ports[0], Properties: options.Properties})
	})
	if err != nil {
		return nil, err
	}
	argv, err := childCommand(embeddedKafkaRole, configFile)
	broker := &Server{folder: f, argv: argv, stopSignal: syscall.SIGTERM, probe: probeBroker(f.Ports[0])}
	return &Kafka{Brokers: []*Server{broker}, Embedded: true}, err
}

// serveEmbeddedKafka runs in a process of its own, so that it can be frozen and killed.
func serveEmbeddedKafka(configFile string) error {
	var config embeddedKafkaConfig
	if err := readJSON(configFile, &config); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	cluster, err := kfake.NewCluster(
		kfake.Ports(config.Port),
		kfake.DataDir("data"),
		kfake.AllowAutoTopicCreation(),
		kfake.DefaultNumPartitions(1),
		kfake.GroupMinSessionTimeout(500*time.Millisecond),
		kfake.BrokerConfigs(config.Properties),
		kfake.WithLogger(kfake.BasicLogger(os.Stderr, kfake.LogLevelInfo)),
	)
	if err != nil {
		return err
	}
	defer cluster.Close()
	<-ctx.Done()
	return nil
}
