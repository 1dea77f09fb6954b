package reshard_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/e2e/rig"
)

func TestAKeyIsRoutedByItsValueThroughAMove(t *testing.T) {
	w := newShop(t)
	api := w.up()
	tenant, other := w.tenantOnS1(0), w.tenantOnS1(1)
	padded := fmt.Sprintf("00%d", tenant)
	requireRoute := func(read, write string) {
		t.Helper()
		epoch := w.MoveStatus().Epoch
		var answer rig.Answer
		rig.Until(t, "the API has the epoch", func() bool {
			answer = api.Get(fmt.Sprintf("/v1/route?key=%s&key=%d", padded, other))
			return answer.Epoch == epoch || answer.Status != http.StatusOK
		})
		require.JSONEq(t, fmt.Sprintf(`{"epoch": %d, "routes": [{"key": "%d", "read": %q, "write": %q},
			{"key": "%d", "read": "s1", "write": "s1"}]}`, epoch, tenant, read, write, other), answer.Body)
		require.Equal(t, read+"\n", w.Must("route", padded))
	}
	requireRoute("s1", "s1")
	w.Must("reshard", "start", "--key", padded, "--to", "s2", "--wait")
	w.do("switch-reads")
	requireRoute("s2", "s1")
	w.do("switch-writes")
	requireRoute("s2", "s2")

	for query, detail := range map[string]string{
		"":                             "no key",
		"key=1&key=seven":              `"seven" is no value of merchants.merchant_id`,
		"key=1&keys=2":                 "no such parameter",
		"key=%zz":                      "malformed",
		strings.Repeat("key=1&", 1001): "limit of 1000",
	} {
		answer := api.Get("/v1/route?" + query)
		require.Equal(t, http.StatusBadRequest, answer.Status, answer.Body)
		require.Contains(t, answer.Detail, detail)
	}
	require.Equal(t, http.StatusOK, api.Get("/v1/route?"+strings.Repeat("key=1&", 1000)).Status)
	for _, command := range [][]string{{"route", "seven"}, {"reshard", "plan", "--key", "seven", "--to", "s2"}} {
		outcome := w.Try(command...)
		require.Equal(t, 2, outcome.Status, outcome.Output())
		require.Contains(t, outcome.Stderr, "is no value of")
	}
}
