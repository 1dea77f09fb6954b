//go:build long

package assumptions_test

import (
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func setTopicSetting(r *rig.Rig, topic, name, value string) {
	transport := &kafka.Transport{}
	defer transport.CloseIdleConnections()
	admin := &kafka.Client{Addr: kafka.TCP(r.Kafka.Addrs()...), Transport: transport}
	res, err := admin.IncrementalAlterConfigs(r.T.Context(), &kafka.IncrementalAlterConfigsRequest{
		Resources: []kafka.IncrementalAlterConfigsRequestResource{{
			ResourceType: kafka.ResourceTypeTopic, ResourceName: r.Name + "." + topic,
			Configs: []kafka.IncrementalAlterConfigsRequestConfig{{Name: name, Value: value}},
		}},
	})
	require.NoError(r.T, err)
	require.NoError(r.T, res.Resources[0].Error)
}

func TestTopicSettingsChangedLaterAreReportedAndPutBack(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{Servers: rig.Shards(1), Stores: 1})
	r.Must("setup")
	setTopicSetting(r, "changes", "retention.ms", "3600000")
	setTopicSetting(r, "state", "cleanup.policy", "delete")
	setTopicSetting(r, "changes", "cleanup.policy", "compact")
	for _, command := range []string{"status", "check", "setup"} {
		rig.Until(t, command+" reports both topics", func() bool {
			outcome := r.Try(command)
			return outcome.Status == 1 &&
				strings.Contains(outcome.Output(), ".changes --add-config cleanup.policy=delete") &&
				strings.Contains(outcome.Output(), ".state --add-config cleanup.policy=compact")
		})
	}

	process := r.Start()
	r.FillShop(2, 10)
	process.AwaitLog("put back a topic's setting")
	r.Wait()
	setTopicSetting(r, "changes", "max.message.bytes", "100")
	r.Shards["s1"].Exec(`UPDATE orders SET status = 'lost'`)
	process.AwaitLog("max.message.bytes=100")
	r.Wait()
	r.RequireRight()
	rig.Until(t, "only the retention is left, as a note", func() bool {
		outcome := r.Try("status")
		return outcome.Status == 0 && strings.Contains(outcome.Stdout, "keeps records for 1h0m0s")
	})
}
