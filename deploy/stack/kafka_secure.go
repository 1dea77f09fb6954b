package stack

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
)

// SecureKafka is one broker that denies what no ACL allows. Clients that do not log in are superusers:
// those of the plain listener, which Addrs gives, and of TLS.
type SecureKafka struct {
	*Kafka
	// TLS only encrypts. MutualTLS asks for a certificate, and SASL for PLAIN or SCRAM over TLS.
	TLS, MutualTLS, SASL string
}

// StartSecureKafka always runs Apache Kafka, since the embedded broker would prove nothing.
func (s *Stack) StartSecureKafka(ctx context.Context, name string, security Security) (*SecureKafka, error) {
	build, err := installKafka(ctx)
	if err != nil {
		return nil, err
	}
	f, err := s.createOnce(name, kafkaSoftware, 5, func(f folder) error {
		pair := security.Authority.Issue("kafka")
		if err := errors.Join(
			writePublicFile(f.work("server.pem"), pair.Key+pair.Certificate),
			writePublicFile(f.work("ca.pem"), security.Authority.Certificate),
		); err != nil {
			return err
		}
		login := fmt.Sprintf("=[name=%s,password=%s]", security.User, security.Password)
		return build.format(ctx, f, secureBrokerProperties(f, security), "--add-scram",
			"SCRAM-SHA-256"+login, "--add-scram", "SCRAM-SHA-512"+login)
	})
	if err != nil {
		return nil, err
	}
	broker := &Server{
		folder: f, argv: build.command(false, "kafka.Kafka", "server.properties"), stopSignal: syscall.SIGTERM,
		probe: probeBroker(f.Ports[0]),
	}
	k := &SecureKafka{
		Kafka: &Kafka{Brokers: []*Server{broker}}, TLS: address(f.Ports[2]), MutualTLS: address(f.Ports[3]),
		SASL: address(f.Ports[4]),
	}
	if err := k.Start(ctx); err != nil {
		return k, err
	}
	return k, k.waitForCoordinator(ctx)
}

func secureBrokerProperties(f folder, security Security) map[string]string {
	const modules = "org.apache.kafka.common.security."
	plain := brokerProperties(f, 1, []string{"1@" + address(f.Ports[1])})
	var secured strings.Builder
	for i, listener := range []string{"TLS", "MUTUAL", "SASL"} {
		secured.WriteString("," + listener + "://" + address(f.Ports[2+i]))
	}
	return overlay(plain, map[string]string{
		"listeners":                      plain["listeners"] + secured.String(),
		"advertised.listeners":           plain["advertised.listeners"] + secured.String(),
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MUTUAL:SSL,SASL:SASL_SSL",

		"ssl.keystore.type":                    "PEM",
		"ssl.keystore.location":                f.work("server.pem"),
		"ssl.truststore.type":                  "PEM",
		"ssl.truststore.location":              f.work("ca.pem"),
		"listener.name.mutual.ssl.client.auth": "required",

		"listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		"listener.name.sasl.plain.sasl.jaas.config": fmt.Sprintf(
			"%splain.PlainLoginModule required user_%s=%q;", modules, security.User, security.Password),
		"listener.name.sasl.scram-sha-256.sasl.jaas.config": modules + "scram.ScramLoginModule required;",
		"listener.name.sasl.scram-sha-512.sasl.jaas.config": modules + "scram.ScramLoginModule required;",

		"authorizer.class.name":     "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":               "User:ANONYMOUS",
		"auto.create.topics.enable": "false",
	})
}
