package lookup_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
	"github.com/shardstream/shardstream/gsi/client"
)

func TestTheExampleSignsUpAndInFromAModuleOfItsOwn(t *testing.T) {
	t.Parallel()
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	module := t.TempDir()
	run := func(name string, args ...string) string {
		command := exec.Command(name, args...)
		command.Dir = module
		command.Env = append(os.Environ(), "GOPROXY=off", "GOWORK=off", "CGO_ENABLED=0")
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	// It starts from the checkout's requirements, so that it needs no network.
	for _, file := range []string{"go.mod", "go.sum", "gsi/client/signup/main.go"} {
		data, err := os.ReadFile(filepath.Join(checkout, file))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(module, filepath.Base(file)), data, 0o600))
	}
	const ours = "github.com/shardstream/shardstream"
	run("go", "mod", "edit", "-module=example.com/signup", "-require="+ours+"@v0.0.0", "-replace="+ours+"="+checkout)
	run("go", "build", "-o", "signup", ".")
	imported := strings.ToLower(run("go", "list", "-deps", "."))
	require.Contains(t, imported, ours+"/gsi/client")
	require.NotRegexp(t, `kafka|franz|elastic|clickhouse|prometheus`, imported)

	r := rig.New(t, rig.Options{})
	r.Set("placement", "{ring: {}}")
	r.FillShop(4, 20)
	process := r.Up()
	signUp := func(email string) string { return run("./signup", "-c", r.ConfigPath(), "-api", process.URL(), email) }
	require.Regexp(t, `^Signed up, with token s\d:\w+/\w+\nSigned in to Ann's shop\n$`, signUp("Ann@example.com"))
	require.Equal(t, "That email is taken.\nSigned in to Ann's shop\n", signUp("ann@example.com"))
	require.Equal(t, "That email is taken.\nSigned in to Merchant 3\n", signUp("owner3@example.com"))

	app := connect(t, r, process)
	results, err := app.Batch(app.ctx, "merchants_by_email",
		[]client.Key{{"nobody"}, {"ann@example.com"}}, client.Query{Rows: true})
	require.NoError(t, err)
	require.Empty(t, results[0].Matches)
	require.EqualValues(t, 1, results[1].Epoch)
	var row struct{ Name string }
	require.NoError(t, json.Unmarshal(results[1].Matches[0].Row, &row))
	require.Equal(t, "Ann's shop", row.Name)
	_, err = app.Lookup(app.ctx, "absent", client.Key{"a"}, client.Query{})
	require.ErrorIs(t, err, client.ErrNoIndex)
	process.Kill()
	_, err = app.Lookup(app.ctx, "merchants_by_email", client.Key{"secret"}, client.Query{})
	require.ErrorIs(t, err, client.ErrUnavailable)
	require.NotContains(t, err.Error(), "secret")
}
