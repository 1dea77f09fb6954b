package stacktest

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/shardstream/shardstream/deploy/stack"
)

// NewKafkaProxy starts a proxy to every broker of a cluster. A client given its
// Addrs stays behind it, and its faults reach no other client.
//
// Clients connect to whatever address a broker advertises, so the proxy puts
// its own in each response. Unlike an extra listener on the broker, that
// allows any number of proxies, and works on the embedded broker too.
func NewKafkaProxy(t testing.TB, kafka *stack.Kafka) *Proxy {
	t.Helper()
	p := listen(t, kafka.Addrs())
	var direct, proxied [][]byte
	for i, addr := range kafka.Addrs() {
		direct = append(direct, wireAddress(addr))
		proxied = append(proxied, wireAddress(p.Addrs()[i]))
	}
	p.readResponse = func(conn net.Conn) ([]byte, error) {
		frame, err := readKafkaFrame(conn)
		for i := range direct {
			frame = bytes.ReplaceAll(frame, direct[i], proxied[i])
		}
		return frame, err
	}
	p.serve()
	return p
}

// wireAddress is an address as every Kafka response spells it: the host, then
// the port in 32 bits. Its two zero bytes keep it from matching text in a record.
func wireAddress(addr string) []byte {
	parsed := netip.MustParseAddrPort(addr)
	return binary.BigEndian.AppendUint32([]byte(parsed.Addr().String()), uint32(parsed.Port()))
}

func readKafkaFrame(conn net.Conn) ([]byte, error) {
	var size [4]byte
	if _, err := io.ReadFull(conn, size[:]); err != nil {
		return nil, err
	}
	frame := make([]byte, len(size)+int(binary.BigEndian.Uint32(size[:])))
	copy(frame, size[:])
	_, err := io.ReadFull(conn, frame[len(size):])
	return frame, err
}
