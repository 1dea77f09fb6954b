package precondition

const ofKafka = "Kafka"

// The preconditions of the pipeline's topics. Their probe is in package broker.
var (
	TopicNotCompacted = define(Precondition{
		Of: ofKafka, Name: "Changes are not compacted",
		Requires: "The changes topic has `cleanup.policy=delete`, and its offsets have no holes.",
		Effect: "`setup` refuses. A running capture puts the setting back. A target that meets a hole is incomplete " +
			"until it is backfilled.",
		Fix: "Set it with `kafka-configs.sh`, or allow the pipeline `AlterConfigs`.",
	})
	TopicCompacted = define(Precondition{
		Of: ofKafka, Name: "State and schemas are kept",
		Requires: "The state and schemas topics have `cleanup.policy=compact`, without `delete`.",
		Effect:   "`setup` refuses. A running capture puts the setting back.",
		Fix:      "Set it with `kafka-configs.sh`, or allow the pipeline `AlterConfigs`.",
	})
	TopicMessageSize = define(Precondition{
		Of: ofKafka, Name: "Message size",
		Requires: "`max.message.bytes` of each topic admits the largest batch that capture sends.",
		Effect:   "`setup` refuses. A running capture raises it. Until then a large batch stops its shard.",
		Fix:      "Set it with `kafka-configs.sh`, or allow the pipeline `AlterConfigs`.",
	})
	TopicRetention = define(Precondition{
		Of: ofKafka, Name: "Retention",
		Requires: "The changes topic keeps records for `kafka.retention`, with no limit in bytes.",
		Effect: "A warning, and no change: the setting may be what keeps a disk from filling. A target that " +
			"retention passes stops until it is rebuilt.",
		Fix: "Make `retention.ms` and `kafka.retention` agree, and set `retention.bytes=-1`.",
	})
	TopicDurability = define(Precondition{
		Of: ofKafka, Name: "Acknowledged records survive",
		Requires: "Each topic has 3 replicas, `min.insync.replicas` of 2 or more, and no unclean leader election.",
		Effect: "A warning, and no change: the setting may be what ends an outage. A target that had read records " +
			"which Kafka then loses stops until it is rebuilt.",
		Fix: "Put the setting back once the brokers are healthy, and run `verify --repair` if a leader changed.",
	})
	TopicPartitions = define(Precondition{
		Of: ofKafka, Name: "Partitions",
		Requires: "The changes topic has at least the partitions that keys are hashed over. Added ones are ignored.",
		Effect:   "`setup` refuses, and capture stops.",
		Fix:      "Add partitions.",
	})
)
