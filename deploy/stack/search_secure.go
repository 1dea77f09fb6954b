package stack

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
)

// StartSecureSearch starts a node that speaks only HTTPS, to one user with one role, given as Elasticsearch's JSON.
// It is always Elasticsearch, since OpenSearch is packaged without its security plugin.
func (s *Stack) StartSecureSearch(ctx context.Context, name string, security Security, role string) (*Server, error) {
	build, err := installElasticsearch(ctx, SearchOptions{})
	if err != nil {
		return nil, err
	}
	build.settings = map[string]string{
		"xpack.security.enabled":              "true",
		"xpack.security.http.ssl.enabled":     "true",
		"xpack.security.http.ssl.certificate": "server.crt",
		"xpack.security.http.ssl.key":         "server.key",
	}
	f, err := s.createOnce(name, build.engine+"-"+build.version, 2, func(f folder) error {
		pair := security.Authority.Issue("search")
		return errors.Join(
			build.configure(f),
			writePublicFile(f.work("config", "server.crt"), pair.Certificate),
			writePublicFile(f.work("config", "server.key"), pair.Key),
			writePublicFile(f.work("config", "users"), security.User+":"+elasticsearchHash(security.Password)+"\n"),
			writePublicFile(f.work("config", "users_roles"), "given:"+security.User+"\n"),
			writePublicFile(f.work("config", "roles.yml"), "given: "+role+"\n"),
		)
	})
	if err != nil {
		return nil, err
	}
	server := build.server(f)
	whoAmI := url.URL{
		Scheme: "https", User: url.UserPassword(security.User, security.Password), Host: server.Addr(),
		Path: "/_security/_authenticate",
	}
	server.probe = probeWith(security.Authority.Client(), whoAmI.String())
	return server, server.Start(ctx)
}

func elasticsearchHash(password string) string {
	const rounds = 1000
	salt, encode := make([]byte, 32), base64.StdEncoding.EncodeToString
	return fmt.Sprintf("{PBKDF2}%d$%s$%s",
		rounds, encode(salt), encode(must(pbkdf2.Key(sha512.New, password, salt, rounds, 32))))
}
