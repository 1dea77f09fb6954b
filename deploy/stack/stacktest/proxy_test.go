package stacktest

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// proxiedPair returns the two ends of a connection through a new proxy.
func proxiedPair(t *testing.T) (proxy *Proxy, client, server net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	proxy = NewProxy(t, listener.Addr().String())
	client = dial(t, proxy)
	server, err = listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = server.Close() })
	send(t, client, "a")
	requireByte(t, server, "a")
	return proxy, client, server
}

func dial(t *testing.T, proxy *Proxy) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", proxy.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func send(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	require.NoError(t, err)
}

func receive(conn net.Conn, within time.Duration) (string, error) {
	_ = conn.SetReadDeadline(time.Now().Add(within))
	var b [1]byte
	n, err := conn.Read(b[:])
	return string(b[:n]), err
}

func requireByte(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	got, err := receive(conn, 10*time.Second)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func requireSilence(t *testing.T, conn net.Conn) {
	t.Helper()
	_, err := receive(conn, 200*time.Millisecond)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
}

func requireClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	_, err := receive(conn, 10*time.Second)
	require.ErrorIs(t, err, io.EOF)
}

func TestCutClosesBothEnds(t *testing.T) {
	proxy, client, server := proxiedPair(t)
	proxy.Cut()
	requireClosed(t, client)
	requireClosed(t, server)
	requireSilence(t, dial(t, proxy))
}

func TestRefuseClosesNewConnectionsUntilRestore(t *testing.T) {
	proxy, _, _ := proxiedPair(t)
	proxy.Refuse()
	requireClosed(t, dial(t, proxy))
	proxy.Restore()
	requireSilence(t, dial(t, proxy))
}

func TestBlackHoleHoldsDataAndCloseUntilRestore(t *testing.T) {
	proxy, client, server := proxiedPair(t)
	proxy.BlackHole()
	send(t, client, "b")
	require.NoError(t, client.Close())
	requireSilence(t, server)

	proxy.Restore()
	requireByte(t, server, "b")
	requireClosed(t, server)
}

func TestDroppedResponseNeverArrives(t *testing.T) {
	proxy, client, server := proxiedPair(t)
	proxy.DropResponses()
	send(t, client, "b")
	requireByte(t, server, "b")
	send(t, server, "c")
	requireSilence(t, client)

	proxy.Restore()
	requireClosed(t, client)
}

func TestDelayAppliesToEachDirection(t *testing.T) {
	proxy, client, server := proxiedPair(t)
	proxy.Delay(100*time.Millisecond, time.Hour)
	sent := time.Now()
	send(t, client, "b")
	requireByte(t, server, "b")
	require.GreaterOrEqual(t, time.Since(sent), 100*time.Millisecond)
	send(t, server, "c")
	requireSilence(t, client)
}

func TestRetargetSendsNewConnectionsElsewhere(t *testing.T) {
	proxy, client, _ := proxiedPair(t)
	postgres := Postgres(t)
	proxy.Retarget(postgres.Addr())
	requireClosed(t, client)
	require.NoError(t, Connect(t, proxy.URL(postgres.URL())).Ping(t.Context()))
}

func TestHoldRequestsStopsAClientAtTheChosenRequestUntilRestore(t *testing.T) {
	proxy, client, server := proxiedPair(t)
	reached := proxy.HoldRequests("x", 1)
	for _, passing := range []string{"b", "x", "c"} {
		send(t, client, passing)
		requireByte(t, server, passing)
	}
	send(t, client, "x")
	<-reached
	requireSilence(t, server)

	proxy.Restore()
	requireByte(t, server, "x")
}
