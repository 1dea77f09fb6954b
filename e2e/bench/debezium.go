package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strconv"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/internal/config"
)

const (
	tunedDebezium   = "Debezium tuned"
	defaultDebezium = "Debezium default"
)

// properties are a connector's settings.
type properties = map[string]string

// debezium is one worker, which stays warm from row to row.
type debezium struct {
	*bench
	worker *stack.Debezium
	// settings are those of our own topics and producer.
	settings config.Kafka
	best     waits
}

// waits are the settings, in milliseconds, that trade delay for throughput.
type waits struct{ poll, linger int }

func (w waits) String() string {
	return fmt.Sprintf("polling at %d ms and lingering %d ms", w.poll, w.linger)
}

// sweptWaits go from the longest to the shortest, which has the producer's default linger.
var sweptWaits = []waits{{50, 50}, {10, 20}, {1, 5}}

// debezium gives nil if it was asked to be left out.
func (b *bench) debezium(ctx context.Context) (*debezium, error) {
	if b.connect != nil || b.noDebezium {
		return b.connect, nil
	}
	worker, err := b.stack.StartDebezium(ctx, "connect", b.kafka)
	if err != nil {
		return nil, err
	}
	d := &debezium{bench: b, worker: worker}
	if err := d.tune(ctx); err != nil {
		return nil, fmt.Errorf("tune Debezium: %w", err)
	}
	b.connect = d
	return d, nil
}

// tune warms the JVM, and then tries each setting of the waits. In a near tie the shorter waits win, so that noise in
// the throughput does not give Debezium a worse latency.
func (d *debezium) tune(ctx context.Context) error {
	defer d.scope()()
	l, err := d.newBacklog(ctx, orders, d.sized(500_000), 1)
	if err != nil {
		return err
	}
	d.settings = l.pipelines[0].config.Kafka
	if err := d.warmUp(ctx, d.drain(l, tunedDebezium, d.tunedFor(sweptWaits[0]), l.changes)); err != nil {
		return err
	}
	const nearTie = 0.95
	fastest := 0.0
	for _, w := range sweptWaits {
		c := d.scoped(d.drain(l, "Debezium "+w.String(), d.tunedFor(w), l.changes/3))
		measured, err := c.run(ctx, 0)
		if err != nil {
			return err
		}
		if rate := measured.value(changeRate); rate >= nearTie*fastest {
			fastest, d.best = max(fastest, rate), w
		}
	}
	return nil
}

func (d *debezium) tuned() properties { return d.tunedFor(d.best) }

func (d *debezium) tunedFor(w waits) properties {
	return properties{
		"poll.interval.ms":     strconv.Itoa(w.poll),
		"max.batch.size":       "8192",
		"max.queue.size":       "32768",
		"snapshot.max.threads": "4",

		"key.converter":                  "org.apache.kafka.connect.json.JsonConverter",
		"key.converter.schemas.enable":   "false",
		"value.converter":                "org.apache.kafka.connect.json.JsonConverter",
		"value.converter.schemas.enable": "false",

		"producer.override.acks":             "all",
		"producer.override.compression.type": d.settings.Compression,
		"producer.override.linger.ms":        strconv.Itoa(w.linger),
		"producer.override.batch.size":       strconv.Itoa(512 << 10),
		"producer.override.buffer.memory":    strconv.Itoa(64 << 20),
		// Connect keeps one request in flight, for the sake of order. Idempotence keeps order with five.
		"producer.override.enable.idempotence":                    "true",
		"producer.override.max.in.flight.requests.per.connection": "5",
	}
}

func (d *debezium) about() string {
	return fmt.Sprintf("tuned Debezium %s, %s", stack.DebeziumVersion, d.best)
}

// streamOnly reads a slot from where it stands. The mode no_data would skip to the end of the WAL.
var streamOnly = properties{
	"snapshot.mode": "configuration_based", "snapshot.mode.configuration.based.start.stream": "true",
}

// startConnectors sends the orders of every shard to a new topic, until the scope ends.
func (d *debezium) startConnectors(ctx context.Context, f *fleet, slot string, layers ...properties) (*topic, error) {
	t, err := d.newTopic(ctx, d.newName("peer"), d.settings)
	if err != nil {
		return nil, err
	}
	if err := forgetPeak(d.worker.PID()); err != nil {
		return nil, err
	}
	names := make([]string, len(f.shards))
	for i := range names {
		names[i] = d.newName("connector")
		d.later(func(ctx context.Context) { _, _ = ask(ctx, http.MethodDelete, d.connectorURL(names[i]), nil) })
	}
	return t, inParallel(f.shards, func(i int, shard *database) error {
		return d.startConnector(ctx, names[i], shard, slot, t, layers)
	})
}

func (d *debezium) connectorURL(name string) string { return d.worker.URL() + "/connectors/" + name }

func (d *debezium) startConnector(
	ctx context.Context, name string, shard *database, slot string, t *topic, layers []properties,
) error {
	login := shard.Config().ConnConfig
	settings := properties{
		"connector.class": "io.debezium.connector.postgresql.PostgresConnector", "plugin.name": "pgoutput",
		"database.hostname": login.Host, "database.port": fmt.Sprint(login.Port), "database.dbname": login.Database,
		"database.user": login.User, "database.password": login.Password, "database.sslmode": "disable",
		"slot.name": slot, "publication.name": peerPublication, "publication.autocreate.mode": "disabled",
		"table.include.list": "public.orders", "topic.prefix": name,
		// Unlike a transform, this names the topic once and costs nothing for each record.
		"topic.naming.strategy":        "io.debezium.schema.DefaultRegexTopicNamingStrategy",
		"topic.key.enforce.uniqueness": "false",
		"topic.regex":                  ".*orders", "topic.replacement": t.Changes,
	}
	for _, layer := range layers {
		maps.Copy(settings, layer)
	}
	body, _ := json.Marshal(settings) // strings cannot fail
	_, err := ask(ctx, http.MethodPut, d.connectorURL(name)+"/config", body)
	return err
}

func (d *debezium) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w\nthe worker's log ends with:\n%s", err, d.worker.LogTail())
}

// drain reads only the start of a backlog, so that its runs last about as long as the others.
func (d *debezium) drain(l *backlog, name string, settings properties, changes int) contender {
	return contender{name, func(ctx context.Context, _ int) (sample, error) {
		slot, err := l.copySlot(ctx)
		if err != nil {
			return nil, err
		}
		t, err := d.startConnectors(ctx, l.fleet, slot, streamOnly, settings)
		if err != nil {
			return nil, err
		}
		measured, err := d.timeFromFirstRecords(ctx, l.fleet, delivery{t, t.start(), changes, d.worker.PID()})
		return measured, d.explain(err)
	}}
}
