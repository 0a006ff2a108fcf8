package pgtest

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// The relay looks this often whether the client has sent all that it can.
	tick = time.Millisecond
	// A request that has no answer by then waits for something else, and holds the other answers up no longer.
	slowAnswer = 2 * time.Second
)

// Trips is a relay between bucketshift and all shards that counts the round trips which come one after another.
//
// It keeps a logical clock: a request is one deeper than the deepest answer that was delivered before it. Answers are
// delivered together, once all have come and the command has nothing left to do. So work that runs side by side shares
// its depths however busy the machine is, and so do the pollers. TCP's own handshake is not counted.
type Trips struct {
	mu        sync.Mutex
	links     []*link
	exchanges []*exchange
	depth     int
	client    int  // the command's pid
	idle      bool // nothing has happened since it was last seen asleep
}

// exchange is all that a connection sends before it gets an answer.
type exchange struct {
	link     *link
	depth    int
	sql      []string
	sent     time.Time
	answered bool
}

// link is one connection.
type link struct {
	name     string
	client   net.Conn
	prepared map[string]string
	open     *exchange // its answer has not been delivered
	held     []byte
	closed   bool // by the server
}

// CountTrips makes later commands reach the shards through a relay.
func (c *Cluster) CountTrips() *Trips {
	c.t.Helper()
	trips, ctx := &Trips{}, c.t.Context()
	for name, db := range c.dbs {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		must(c.t, err)
		c.t.Cleanup(func() { listener.Close() })
		go func() {
			for n := 1; ; n++ {
				client, err := listener.Accept()
				if err != nil {
					return
				}
				server, err := new(net.Dialer).DialContext(ctx, "tcp", db.Server.Addr())
				if err != nil {
					client.Close()
					continue
				}
				trips.relay(&link{name: fmt.Sprint(name, "#", n), client: client, prepared: map[string]string{}}, server)
			}
		}()
		c.SetURL(name, strings.Replace(db.URL, db.Server.Addr(), listener.Addr().String(), 1))
	}
	go func() {
		for ctx.Err() == nil {
			time.Sleep(tick)
			trips.deliver()
		}
	}()
	return trips
}

func (t *Trips) relay(l *link, server net.Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.links = append(t.links, l)
	go func() {
		defer server.Close()
		for from := bufio.NewReader(l.client); ; {
			kind, message, err := readMessage(from)
			if err != nil {
				return
			}
			t.request(l, kind, message)
			_, _ = server.Write(message) // the other goroutine gets the error too
		}
	}()
	go func() {
		for buffer, closed := make([]byte, 1<<16), false; !closed; {
			n, err := server.Read(buffer)
			closed = err != nil
			t.mu.Lock()
			l.held, l.closed = append(l.held, buffer[:n]...), closed
			if l.open != nil {
				l.open.answered = true
			}
			t.mu.Unlock()
		}
	}()
}

// readMessage reads one of the client's. Those of the start-up have no type, and their length begins with a zero byte.
func readMessage(from *bufio.Reader) (kind byte, message []byte, err error) {
	head, err := from.Peek(5)
	if err != nil {
		return 0, nil, err
	}
	kind, size := head[0], binary.BigEndian.Uint32(head)
	if kind != 0 {
		size = 1 + binary.BigEndian.Uint32(head[1:])
	}
	message = make([]byte, size)
	_, err = io.ReadFull(from, message)
	return kind, message, err
}

func (t *Trips) request(l *link, kind byte, message []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.idle = false
	var sql string
	switch fields := strings.SplitN(string(message[5:]), "\x00", 3); kind {
	case 0, 'p':
		sql = "(connect)"
	case 'Q':
		sql = fields[0]
	case 'P':
		if l.prepared[fields[0]] = fields[1]; fields[0] == "" {
			return
		}
		sql = "(prepare) " + fields[1]
	case 'B':
		sql = l.prepared[fields[1]]
	case 'c':
		sql = "(end of COPY)"
	case 'S':
	default: // nothing else asks for an answer
		return
	}
	if l.open == nil {
		l.open = &exchange{link: l, depth: t.depth + 1, sent: time.Now()}
		t.exchanges = append(t.exchanges, l.open)
	}
	if sql != "" {
		l.open.sql = append(l.open.sql, sql)
	}
}

func (t *Trips) deliver() {
	t.mu.Lock()
	awaited := func(l *link) bool { return l.open != nil && !l.open.answered && time.Since(l.open.sent) < slowAnswer }
	wasIdle := t.idle
	if t.idle = !slices.ContainsFunc(t.links, awaited) && !running(t.client); !t.idle || !wasIdle {
		t.mu.Unlock()
		return
	}
	var due []link
	for _, l := range t.links {
		if l.open != nil && l.open.answered {
			t.depth, l.open = max(t.depth, l.open.depth), nil
		}
		if len(l.held) > 0 || l.closed {
			due, l.held, t.idle = append(due, *l), nil, false
		}
	}
	t.links = slices.DeleteFunc(t.links, func(l *link) bool { return l.closed })
	t.mu.Unlock()
	for _, l := range due {
		if _, err := l.client.Write(l.held); err != nil || l.closed {
			l.client.Close()
		}
	}
}

// running reports whether a thread of a process runs or waits for a core. Without Linux's /proc it says no, and counts come out higher.
func running(pid int) bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
	return slices.ContainsFunc(threads, func(path string) bool {
		stat, _ := os.ReadFile(path)
		return bytes.Contains(stat, []byte(") R "))
	})
}

// Of waits for a command that has just been started. It returns the length of its longest chain, and what was sent at each depth.
//
// While a command sleeps, only its pollers send anything. So of consecutive depths at which every request
// has SQL that polls matches, only the first counts.
func (t *Trips) Of(p *Process, polls *regexp.Regexp) (result Result, trips int, chain string) {
	t.mu.Lock()
	t.client = p.Pid()
	t.mu.Unlock()
	result = p.Wait()
	t.mu.Lock()
	defer t.mu.Unlock()
	var text strings.Builder
	working := make([]bool, t.depth+2)
	for _, e := range t.exchanges {
		all := strings.Join(e.sql, ";")
		if preparing := len(e.sql) == 1 && strings.HasPrefix(all, "(prepare)"); preparing || !polls.MatchString(all) {
			working[e.depth] = true
		}
		fmt.Fprintf(&text, "%3d %s", e.depth, e.link.name)
		for _, sql := range e.sql[:min(len(e.sql), 3)] {
			fmt.Fprintf(&text, " | %.90s", strings.Join(strings.Fields(sql), " "))
		}
		text.WriteString("\n")
	}
	for depth := 1; depth <= t.depth; depth++ {
		if working[depth] || working[depth-1] {
			trips++
		}
	}
	t.depth, t.exchanges = 0, nil
	return result, trips, text.String()
}
