package decoder

import (
	"net"
	"sync/atomic"
	"time"
)

// patientConn lets the socket fill between reads. The server makes one send for each message, and
// waking a reader for each costs it more than the decoding does. It lies under TLS, which reads by the record.
type patientConn struct {
	net.Conn
	patient *atomic.Bool
	buffer  []byte
	unread  []byte
	starved bool
}

const (
	socketBuffer = 1 << 20
	enoughToRead = 64 << 10
	fillTime     = 2 * time.Millisecond
)

func (c *patientConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		if c.starved && c.patient.Load() {
			time.Sleep(fillTime)
		}
		if c.buffer == nil {
			c.buffer = make([]byte, socketBuffer)
		}
		n, err := c.Conn.Read(c.buffer)
		if n == 0 {
			return 0, err
		}
		c.unread, c.starved = c.buffer[:n], n < enoughToRead
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}
