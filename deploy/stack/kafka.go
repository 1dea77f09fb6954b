package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"
)

// KafkaOptions apply when a cluster is created.
type KafkaOptions struct {
	// Brokers is 1 by default. Each is also a controller, so a cluster of 3
	// works while any one is down.
	Brokers int
	// Properties are added to each broker's server.properties.
	Properties map[string]string
	// Fast trades a slower start for throughput: the full JIT and a larger heap.
	Fast bool
}

// Kafka is a cluster. Its methods act on every broker.
type Kafka struct {
	// Brokers[i] has node id i+1.
	Brokers []*Server
	// Embedded is set when kfake stands in for Apache Kafka.
	Embedded bool
}

// StartKafka starts the named cluster, installing and creating it if needed.
func (s *Stack) StartKafka(ctx context.Context, name string, options KafkaOptions) (*Kafka, error) {
	options.Brokers = max(options.Brokers, 1)
	k, err := s.createKafka(ctx, name, options)
	if err != nil {
		return nil, err
	}
	if err := k.Start(ctx); err != nil {
		return k, err
	}
	return k, k.waitForCoordinator(ctx)
}

func (s *Stack) createKafka(ctx context.Context, name string, options KafkaOptions) (*Kafka, error) {
	choice := os.Getenv("SHARDSTREAM_KAFKA")
	if choice == "embedded" {
		return s.createEmbeddedKafka(name, options)
	}
	if choice != "" && choice != "real" {
		return nil, fmt.Errorf("SHARDSTREAM_KAFKA is %q\nset it to real or embedded, or unset it", choice)
	}
	build, err := installKafka(ctx)
	if err == nil {
		return s.createApacheKafka(ctx, name, build, options)
	}
	if choice == "real" || ctx.Err() != nil {
		return nil, err
	}
	fmt.Fprintf(os.Stderr, "Apache Kafka cannot be installed, so the embedded broker stands in for it: %v\n", err)
	return s.createEmbeddedKafka(name, options)
}

// Addrs lists the host and port of each broker.
func (k *Kafka) Addrs() []string {
	addrs := make([]string, len(k.Brokers))
	for i, broker := range k.Brokers {
		addrs[i] = broker.Addr()
	}
	return addrs
}

// Start is Server.Start for every broker.
func (k *Kafka) Start(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx) // together, since none is ready without a quorum
	for _, broker := range k.Brokers {
		group.Go(func() error { return broker.Start(ctx) })
	}
	return group.Wait()
}

// Stop is Server.Stop for every broker.
func (k *Kafka) Stop(ctx context.Context) error {
	return k.each(func(broker *Server) error { return broker.Stop(ctx) })
}

// Kill is Server.Kill for every broker.
func (k *Kafka) Kill() error { return k.each((*Server).Kill) }

// Freeze is Server.Freeze for every broker.
func (k *Kafka) Freeze() error { return k.each((*Server).Freeze) }

// Thaw is Server.Thaw for every broker.
func (k *Kafka) Thaw() error { return k.each((*Server).Thaw) }

// Remove is Server.Remove for every broker.
func (k *Kafka) Remove() error { return k.each((*Server).Remove) }

func (k *Kafka) each(action func(*Server) error) error {
	var group errgroup.Group
	for _, broker := range k.Brokers {
		group.Go(func() error { return action(broker) })
	}
	return group.Wait()
}

// waitForCoordinator has the offsets topic created now, so that the first
// consumer group does not spend its backoff waiting for it.
func (k *Kafka) waitForCoordinator(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	transport := &kafka.Transport{}
	defer transport.CloseIdleConnections()
	client := kafka.Client{Addr: kafka.TCP(k.Addrs()...), Transport: transport, Timeout: probeTimeout}
	var err error
	waitErr := waitUntil(ctx, func() bool {
		var found *kafka.FindCoordinatorResponse
		if found, err = client.FindCoordinator(ctx, &kafka.FindCoordinatorRequest{Key: "probe"}); err == nil {
			err = found.Error
		}
		return err == nil
	})
	if waitErr != nil {
		return fmt.Errorf("wait for a group coordinator: %w", errors.Join(waitErr, err))
	}
	return nil
}

// probeBroker passes once the broker lists itself, which it does only when it may lead partitions.
func probeBroker(port int) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := kafka.DialContext(ctx, "tcp", address(port))
		if err != nil {
			return err
		}
		defer conn.Close()
		deadline, _ := ctx.Deadline()
		if err := conn.SetDeadline(deadline); err != nil {
			return err
		}
		brokers, err := conn.Brokers()
		if err == nil && !slices.ContainsFunc(brokers, func(b kafka.Broker) bool { return b.Port == port }) {
			return errors.New("the broker has not joined the cluster")
		}
		return err
	}
}
