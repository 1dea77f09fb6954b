package production_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/deploy/stack"
	"github.com/shardstream/shardstream/e2e/rig"
)

// browser is one tab of a real Chromium.
type browser struct {
	t   *testing.T
	tab context.Context

	mu sync.Mutex
	// complaints are uncaught errors and what the content security policy blocked.
	complaints []string
	requested  []string
}

func newBrowser(t *testing.T) *browser {
	t.Helper()
	program, err := stack.FindChromium()
	require.NoError(t, err)
	allocator, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(rig.Timeout),
		chromedp.DisableGPU, chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-component-update", true),
		// The browser's own services must not look for their hosts.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"),
	)...)
	t.Cleanup(stop)
	tab, closeTab := chromedp.NewContext(allocator)
	t.Cleanup(closeTab)
	b := &browser{t: t, tab: tab}
	require.NoError(t, chromedp.Listen(tab, b.record))
	return b
}

func (b *browser) record(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch event := event.(type) {
	case *runtime.EventExceptionThrown:
		b.complaints = append(b.complaints, fmt.Sprintf("%+v", event.ExceptionDetails.Exception))
	case *log.EventEntryAdded:
		if event.Entry.Source == log.EntrySourceSecurity {
			b.complaints = append(b.complaints, event.Entry.Text)
		}
	case *network.EventRequestWillBeSent:
		b.requested = append(b.requested, event.Request.URL)
	}
}

func perform[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.tab, rig.Timeout)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	require.NoError(b.t, err)
	return result
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	perform(b, chromedp.Steps(steps...))
}

// evaluate gives the value of a JavaScript expression, or of its promise.
func evaluate[T any](b *browser, expression string) T {
	b.t.Helper()
	return perform(b, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return evaluate[string](b, fmt.Sprintf("document.querySelector(%q)?.innerText ?? ''", selector))
}

func (b *browser) count(selector string) int {
	b.t.Helper()
	return evaluate[int](b, fmt.Sprintf("document.querySelectorAll(%q).length", selector))
}

func (b *browser) await(selector, text string) {
	b.t.Helper()
	rig.Until(b.t, selector+" shows "+text, func() bool { return strings.Contains(b.text(selector), text) })
}

func (b *browser) lookUp(index, key string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`{
		const index = document.querySelector("#index");
		index.value = %q;
		index.dispatchEvent(new Event("change"));
		document.querySelector("#keys input").value = %q;
		document.querySelector("#lookup button").click();
		true }`, index, key))
}

// requireCleanVisit fails if a script has failed, or the page has asked any other host for anything.
func (b *browser) requireCleanVisit(host string) {
	b.t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	require.Empty(b.t, b.complaints)
	require.NotEmpty(b.t, b.requested)
	for _, address := range b.requested {
		require.Contains(b.t, address, host+"/")
	}
}
