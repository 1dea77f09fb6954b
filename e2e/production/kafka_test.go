package production_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/deploy/stack/stacktest"
	"github.com/shardstream/shardstream/e2e/rig"
)

var aclCommand = regexp.MustCompile(`^kafka-acls.sh --add --allow-principal '(.+)' --resource-pattern-type prefixed ` +
	`--(topic|group) (\S+)((?: --operation \w+)+)`)

// superuser reaches a broker's plain listener.
func superuser(t *testing.T, broker *stack.Kafka) *kafka.Client {
	transport := &kafka.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	return &kafka.Client{Addr: kafka.TCP(broker.Addrs()...), Transport: transport, Timeout: rig.Timeout}
}

// allow does what the kafka-acls.sh commands say.
func allow(t *testing.T, broker *stack.SecureKafka, commands ...string) {
	t.Helper()
	var request kafka.CreateACLsRequest
	for _, command := range commands {
		parts := aclCommand.FindStringSubmatch(command)
		require.NotNil(t, parts, command)
		acl := kafka.ACLEntry{
			Principal: parts[1], ResourceName: parts[3], Host: "*",
			ResourcePatternType: kafka.PatternTypePrefixed, PermissionType: kafka.ACLPermissionTypeAllow,
		}
		require.NoError(t, acl.ResourceType.UnmarshalText([]byte(parts[2])))
		for _, operation := range strings.Split(parts[4], " --operation ")[1:] {
			require.NoError(t, acl.Operation.UnmarshalText([]byte(operation)))
			request.ACLs = append(request.ACLs, acl)
		}
	}
	response, err := superuser(t, broker.Kafka).CreateACLs(t.Context(), &request)
	require.NoError(t, err)
	for _, err := range response.Errors {
		require.NoError(t, err)
	}
}

// createTopics makes the pipeline's topics as another team would. Settings are those of the changes topic.
func createTopics(t *testing.T, r *rig.Rig, settings ...kafka.ConfigEntry) {
	t.Helper()
	compact := []kafka.ConfigEntry{{ConfigName: "cleanup.policy", ConfigValue: "compact"}}
	response, err := superuser(t, r.Kafka).
		CreateTopics(t.Context(), &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{
			{Topic: r.Name + ".changes", NumPartitions: 3, ReplicationFactor: 1, ConfigEntries: settings},
			{Topic: r.Name + ".schemas", NumPartitions: 1, ReplicationFactor: 1, ConfigEntries: compact},
			{Topic: r.Name + ".state", NumPartitions: 1, ReplicationFactor: 1, ConfigEntries: compact},
		}})
	require.NoError(t, err)
	for _, err := range response.Errors {
		require.NoError(t, err)
	}
}

// securedKafka is one broker, and a small pipeline for each way to reach it.
type securedKafka struct {
	*stack.SecureKafka
	stack.Security
}

func (k securedKafka) newRig(t *testing.T, listener string) *rig.Rig {
	r := rig.New(t, rig.Options{Kafka: k.Kafka, Servers: rig.Shards(1), Stores: 1})
	writeFile(r, "ca.pem", k.Authority.Certificate)
	r.Set("kafka", `{brokers: %q, partitions: 2, tls: {ca_file: ca.pem}}`, listener)
	return r
}

func (k securedKafka) logIn(r *rig.Rig, mechanism, password string) {
	r.Set("kafka.sasl", `{mechanism: %s, username: %s, password: %q}`, mechanism, k.User, password)
}

func requireStreams(t *testing.T, r *rig.Rig) {
	t.Helper()
	rig.Until(t, "check passes", func() bool { return r.Try("check").Status == 0 })
	r.FillShop(2, 20)
	r.Up()
	r.Shards["s1"].Exec(`UPDATE orders SET customer_email = 'ann@example.com'`)
	r.RequireRight()
}

func TestSecuredServers(t *testing.T) {
	t.Parallel()
	security := stacktest.NewSecurity()
	k := securedKafka{stacktest.NewSecureKafka(t, security), security}
	run := func(name string, test func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
	run("the main job runs over TLS and SCRAM as no superuser", func(t *testing.T) {
		mainJobOverTLSAndSCRAM(t, k.SecureKafka, security)
	})
	run("TLS alone streams", func(t *testing.T) { requireStreams(t, k.newRig(t, k.TLS)) })
	run("mutual TLS streams under the certificate's name", func(t *testing.T) {
		r := k.newRig(t, k.MutualTLS)
		r.Set("kafka.tls", "{ca_file: ca.pem, %s}", writePair(r, "client", k.Authority.Issue("by-certificate")))
		require.Contains(t, grantsFor(r, "kafka")[0], "'User:CN=by-certificate'")
		allow(t, k.SecureKafka, grantsFor(r, "kafka")...)
		requireStreams(t, r)
	})
	run("PLAIN streams", func(t *testing.T) {
		r := k.newRig(t, k.SASL)
		k.logIn(r, "plain", k.Password)
		allow(t, k.SecureKafka, grantsFor(r, "kafka")...)
		requireStreams(t, r)
	})
	run("check names the ACLs that pre-created topics need", k.checkNamesTheACLs)
	run("a wrong login or authority is refused, and no password shown", k.wrongLoginsAreRefused)
}

func (k securedKafka) checkNamesTheACLs(t *testing.T) {
	r := k.newRig(t, k.SASL)
	k.logIn(r, "scram-sha-256", k.Password)
	createTopics(t, r)
	outcome := r.Try("check")
	require.Equal(t, 1, outcome.Status)
	named := regexp.MustCompile(`kafka-acls.sh.*`).FindAllString(outcome.Stdout, -1)
	require.Len(t, named, 2, outcome.Stdout)
	require.NotContains(t, strings.Join(named, " "), "Create")

	allow(t, k.SecureKafka, named...)
	requireStreams(t, r)
	require.Equal(t, 3, r.Status().Kafka.Partitions)
}

func (k securedKafka) wrongLoginsAreRefused(t *testing.T) {
	const wrong = "not-the-password"
	r := k.newRig(t, k.SASL)
	requireRefused := func(cause string) {
		t.Helper()
		outcome := r.Try("check")
		require.Equal(t, 1, outcome.Status)
		require.Regexp(t, "PROBLEM  kafka: .*"+cause+".*kafka.brokers, tls and sasl", outcome.Stdout)
		require.NotContains(t, outcome.Output(), wrong)
	}
	for _, mechanism := range []string{"plain", "scram-sha-256"} {
		k.logIn(r, mechanism, wrong)
		requireRefused("SASL Authentication Failed")
	}
	r.Set("kafka", `{brokers: %q, tls: true}`, k.TLS)
	requireRefused("unknown authority")
	r.Set("kafka.tls", `{ca_file: ca.pem, server_name: other.example}`)
	requireRefused("other.example")
	r.Set("kafka", `{brokers: %q, tls: {ca_file: ca.pem}}`, k.MutualTLS)
	requireRefused("")
}
