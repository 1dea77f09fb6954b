package stack

import (
	"context"
	"fmt"
	"html"
	"strings"
)

const clickHouseUsers = `<clickhouse>
  <users_config>config.xml</users_config>
  <profiles><default/></profiles>
  <users>
    <default><password/></default>
    <%s><password>%s</password><grants>%s</grants></%[1]s>
  </users>
</clickhouse>
`

// StartSecureClickHouse adds a user with a password and these GRANT statements, which leave out TO.
// It always runs chDB, which cannot listen with TLS.
func (s *Stack) StartSecureClickHouse(
	ctx context.Context, name string, security Security, grants []string,
) (*ClickHouse, error) {
	library, err := installChdb(ctx)
	if err != nil {
		return nil, err
	}
	f, err := s.createOnce(name, chdbSoftware, 2, func(f folder) error {
		var queries strings.Builder
		for _, grant := range grants {
			queries.WriteString("<query>" + html.EscapeString(grant) + "</query>")
		}
		return writePublicFile(f.work("config.xml"),
			fmt.Sprintf(clickHouseUsers, security.User, security.Password, &queries))
	})
	if err != nil {
		return nil, err
	}
	server, err := chdbServer(f, library, "--config-file", f.work("config.xml"))
	if err != nil {
		return nil, err
	}
	return startClickHouse(ctx, server)
}
