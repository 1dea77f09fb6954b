package precondition

// ControlCurrent has its probe in package control.
var ControlCurrent = define(Precondition{
	Of: "Control database", Name: "Its record is current",
	Requires: "It has its tables and is no copy, and no shard knows a later placement, move or `setup`.",
	Effect: "The shards' placement is used, and moves stop. The running pipeline writes the shards' facts back, and " +
		"an open move drops its command and copies again. With two shards down, lookups and `route` are refused.",
	Fix: "None while `run` is running, once all shards but one answer. `setup` recovers it too.",
})
