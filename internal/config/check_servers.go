package config

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

func (c checker) checkKafka() {
	k, at := &c.Kafka, path{"kafka"}
	if len(k.Brokers) == 0 {
		c.add(at.key("brokers"), "is missing; list at least one, like kafka: {brokers: [127.0.0.1:9092]}")
	}
	var brokers []string
	for i, written := range k.Brokers {
		// One environment variable commonly holds the whole list.
		for broker := range strings.SplitSeq(written, ",") {
			broker = strings.TrimSpace(broker)
			if host, port, ok := splitAddress(broker); !ok || host == "" || port == 0 {
				c.add(at.key("brokers").index(i),
					"is not an address; write host:port with no scheme, like 127.0.0.1:9092")
				break
			}
			brokers = append(brokers, broker)
		}
	}
	k.Brokers = brokers
	c.checkRange(at.key("partitions"), k.Partitions, 1, 1024)
	c.checkRange(at.key("replication"), k.Replication, 0, math.MaxInt16)
	c.checkChoice(at.key("compression"), k.Compression, "none", "lz4", "snappy", "zstd")
	if tls := k.TLS; tls != nil {
		if (tls.CertFile == "") != (tls.KeyFile == "") {
			c.add(at.key("tls"), "cert_file and key_file go together; give both or neither")
		}
		tls.CAFile = c.resolvePath(tls.CAFile)
		tls.CertFile, tls.KeyFile = c.resolvePath(tls.CertFile), c.resolvePath(tls.KeyFile)
	}
	if sasl := k.SASL; sasl != nil {
		sasl.Mechanism = strings.ToLower(sasl.Mechanism) // Kafka's own settings spell it in capitals
		c.checkChoice(at.key("sasl", "mechanism"), sasl.Mechanism, "plain", "scram-sha-256", "scram-sha-512")
		c.require(at.key("sasl", "username"), sasl.Username, "give the Kafka user")
		c.require(at.key("sasl", "password"), sasl.Password, "give it like password: ${KAFKA_PASSWORD}")
	}
}

func (c checker) checkShards() {
	if len(c.Shards) == 0 {
		c.add(path{"shards"}, `is missing; list each shard, like shards: {s1: {url: "postgres://db1/shop"}}`)
	}
	shards, spellings := map[endpoint]string{}, map[string]string{}
	for _, name := range c.ShardNames() {
		c.checkNamedDatabase(path{"shards"}, name, c.Shards[name].URL, shards)
		for i, replica := range c.Shards[name].Replicas {
			c.checkPostgresURL(path{"shards", name, "replicas"}.index(i), replica)
		}
		inSlotName := strings.ReplaceAll(name, "-", "_")
		if other, ok := spellings[inSlotName]; ok {
			c.add(path{"shards", name},
				"differs from %q only by - and _, which are the same in a slot's name; rename one", other)
		}
		spellings[inSlotName] = name
	}
}

// checkStoresAndControl makes the first index store the control database, unless the file names another.
func (c checker) checkStoresAndControl() {
	stores := map[endpoint]string{}
	for _, name := range c.StoreNames() {
		c.checkNamedDatabase(path{"gsi", "stores"}, name, c.GSI.Stores[name].URL, stores)
	}
	switch {
	case c.has(path{"control"}):
		c.checkPostgresURL(path{"control", "url"}, c.Control.URL)
	case len(c.GSI.Stores) > 0:
		first := c.StoreNames()[0]
		c.Control.URL = c.GSI.Stores[first].URL
		if c.GSI.Stores[first].Retiring {
			c.add(path{"gsi", "stores", first}, "is also the control database, so it cannot go away; "+
				"name the database to keep for that under control.url")
		}
	case len(c.GSI.Indexes) == 0: // otherwise the missing store is the fault to report
		c.add(path{"control"}, `is missing; add control: {url: "postgres://..."}, or an index store under gsi.stores`)
	}
}

// endpoint identifies a database however its URL is spelled. The user and the options are
// part of it because some managed services choose the server by them.
type endpoint struct {
	host, database, user, options string
	port                          uint16
}

func (c checker) checkNamedDatabase(group path, name, connString string, seen map[endpoint]string) {
	if !serverName.MatchString(name) {
		c.add(group.key(name),
			"is not a usable name; use up to 24 lower-case letters, digits, _ and -, starting with a letter or digit")
	}
	where, ok := c.checkPostgresURL(group.key(name, "url"), connString)
	if !ok {
		return
	}
	if other, ok := seen[where]; ok {
		c.add(group.key(name, "url"), "is the same database as %q; give each its own", other)
	}
	seen[where] = name
}

func (c checker) checkPostgresURL(at path, connString string) (endpoint, bool) {
	const fix = "write it like postgres://host:5432/database, with any punctuation in the password percent-encoded"
	if !c.require(at, strings.TrimSpace(connString), fix) {
		return endpoint{}, false
	}
	parsed, err := pgconn.ParseConfig(connString)
	if err == nil {
		return endpoint{parsed.Host, parsed.Database, parsed.User, parsed.RuntimeParams["options"], parsed.Port}, true
	}
	// pgconn's message is not passed on: it cannot find the password in a malformed URL to hide it.
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		c.add(at, "names a file that cannot be read: %v; correct its path", unreadable)
	} else {
		c.add(at, "is not a valid Postgres URL; %s, and check options such as sslmode", fix)
	}
	return endpoint{}, false
}

func (c checker) checkURL(at path, text, example string, schemes ...string) {
	if u, err := url.Parse(text); err != nil || u.Host == "" || !slices.Contains(schemes, u.Scheme) {
		c.add(at, "is missing or not a valid URL; "+
			"write it like %s, with any punctuation in the password percent-encoded", example)
	}
}

func (c checker) checkAPI() {
	c.checkTokens()
	if tls := c.API.TLS; tls != nil {
		c.require(path{"api", "tls", "cert_file"}, tls.CertFile, "name the server's certificate, in PEM")
		c.require(path{"api", "tls", "key_file"}, tls.KeyFile, "name the certificate's private key, in PEM")
		tls.CertFile, tls.KeyFile = c.resolvePath(tls.CertFile), c.resolvePath(tls.KeyFile)
	}
	c.checkRange(path{"api", "max_waiting"}, c.API.MaxWaiting, 1, 1_000_000)
	if err := c.API.CheckListen(c.API.Listen); err != nil {
		c.add(path{"api", "listen"}, "%v", err)
	}
}

// CheckListen refuses an address that other machines could reach with no token.
func (a API) CheckListen(address string) error {
	host, _, ok := splitAddress(address)
	switch {
	case !ok:
		return errors.New("is not an address; write host:port, like 127.0.0.1:8080")
	case !IsLoopback(host) && len(a.Tokens) == 0:
		return fmt.Errorf("%s is reachable from other machines; set api.tokens, or listen on 127.0.0.1", address)
	}
	return nil
}

func splitAddress(address string) (host string, port uint64, ok bool) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil || strings.ContainsAny(host, "/@ ") {
		return "", 0, false
	}
	port, err = strconv.ParseUint(portText, 10, 16)
	return host, port, err == nil
}

// IsLoopback tells whether a host is this machine's alone.
func IsLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
