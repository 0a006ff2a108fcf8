package decoder

import (
	"context"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// The walsender makes one send for each message, and a packet and a wake-up for each cost it more than the decoding does.
// So the reader lets the socket fill between reads. Once the receive window has closed, the server's kernel merges the sends.

const (
	readBuffer = 1 << 20
	// Left to itself, the kernel grows the window until it never closes. A fixed one carries 100 MB/s up to this round trip.
	fixedWindow   = 128 << 10
	nearRoundTrip = 2 * time.Millisecond
	// The server has nothing queued if the window was far from full, or if a read brings less than one packet.
	quarterWindow, shortRead = fixedWindow / 4, 1 << 10
	// A stream that has brought this much since the last wait is busy.
	busyBytes        = 8 << 10
	minWait, maxWait = 2 * time.Millisecond, 20 * time.Millisecond
)

// pacing is what a stream tells its socket.
type pacing struct {
	streaming, hurried atomic.Bool
	messages           atomic.Int64 // since the last wait
}

// dial wraps the connections of another function. It lies under TLS, which reads by the record.
func (p *pacing) dial(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		began := time.Now()
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		tcp, isTCP := conn.(*net.TCPConn)
		if isTCP && time.Since(began) < nearRoundTrip {
			_ = tcp.SetReadBuffer(fixedWindow) // the stream works with any window
		}
		return &pacedConn{Conn: conn, pacing: p, isTCP: isTCP, buffer: make([]byte, readBuffer)}, nil
	}
}

type pacedConn struct {
	net.Conn
	pacing  *pacing
	isTCP   bool
	buffer  []byte
	unread  []byte
	drained bool
	bytes   int64 // read since the last wait
}

// fillTime is how long to let a socket fill, after it has brought so many bytes in so many messages.
func fillTime(isTCP bool, bytes, messages int64) time.Duration {
	switch {
	case !isTCP:
		return 500 * time.Microsecond // a Unix socket holds only a few hundred messages
	case bytes < busyBytes:
		return minWait
	}
	// The server's send buffer holds about 1 MB, and the walsender stands still once that is full.
	const sendBuffer, timePerMessage = 1 << 20, 2500 * time.Nanosecond
	return min(max(timePerMessage*time.Duration(sendBuffer*messages/bytes), minWait), maxWait)
}

func (c *pacedConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		if c.drained && c.pacing.streaming.Load() && !c.pacing.hurried.Load() {
			c.wakeAt(fixedWindow)
			time.Sleep(fillTime(c.isTCP, c.bytes, c.pacing.messages.Swap(0)))
			c.wakeAt(1)
			c.bytes = 0
		}
		n, err := c.Conn.Read(c.buffer)
		if n == 0 {
			return 0, err
		}
		c.unread, c.bytes = c.buffer[:n], c.bytes+int64(n)
		c.drained = c.bytes < quarterWindow || n < shortRead
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// wakeAt says how many bytes make the socket readable. Go's poller would otherwise wake for each packet, although nobody is reading.
func (c *pacedConn) wakeAt(bytes int) {
	if tcp, isTCP := c.Conn.(*net.TCPConn); isTCP {
		if raw, err := tcp.SyscallConn(); err == nil { // the socket is closed otherwise, which the next read reports
			_ = raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes) })
		}
	}
}
