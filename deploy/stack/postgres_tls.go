package stack

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

// The launcher's own superuser may still connect in the clear.
const tlsOnlyAccess = "hostssl all all 127.0.0.1/32 scram-sha-256\nhost all " + superuser +
	" 127.0.0.1/32 scram-sha-256\n"

// RequireTLS restarts the server, which then refuses every other role that lacks TLS or SCRAM.
func (p *Postgres) RequireTLS(ctx context.Context, authority *Authority) error {
	pair := authority.Issue("postgres")
	write := func(name, content string) error {
		return os.WriteFile(filepath.Join(p.DataDir(), name), []byte(content), 0o600)
	}
	err := errors.Join(
		p.Exec(ctx, "ALTER SYSTEM SET ssl = on"), p.Stop(ctx),
		write("server.crt", pair.Certificate), write("server.key", pair.Key), write("pg_hba.conf", tlsOnlyAccess),
		giveToServerAccount(p.DataDir()),
	)
	if err != nil {
		return err
	}
	return p.Start(ctx)
}
