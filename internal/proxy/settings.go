package proxy

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/proxy/sqltext"
)

const (
	keySetting       = "bucketshift.key"
	searchPath       = "search_path"
	defaultIsolation = "default_transaction_isolation"
)

// formatSettings decide how values are written, so they follow a session also where only the servers' defaults differ.
var formatSettings = []string{"client_encoding", "DateStyle", "IntervalStyle", "TimeZone", "standard_conforming_strings"}

// change is a SET or a RESET. A reset without a name is RESET ALL.
type change struct {
	name, value  string
	reset, local bool
}

func isIdentity(name string) bool {
	return name == sqltext.Role || name == sqltext.SessionAuthorization
}

// settings are the session's, as of its last commit. Names are in lower case.
type settings struct {
	defaults map[string]string // those that the proxy depends on, as they were at the login
	values   map[string]string
	custom   map[string]bool // the names with a dot that statements have used, since pg_settings does not list these

	unsure    bool // the session may have state that only its current connection knows
	untracked bool // it may have a custom setting whose name nobody knows
}

func (s *settings) value(name string) string {
	if value, set := s.values[name]; set {
		return value
	}
	return s.defaults[name]
}

// during returns a setting's value after a transaction's changes.
func (s *settings) during(t *transaction, name string) string {
	for _, c := range slices.Backward(t.changes) {
		if c.reset && (c.name == name || c.name == "" && !isIdentity(name)) {
			return s.defaults[name]
		} else if c.name == name {
			return c.value
		}
	}
	return s.value(name)
}

func (s *settings) commit(changes []change) {
	for _, c := range changes {
		switch {
		case c.local:
		case c.reset && c.name == "":
			maps.DeleteFunc(s.values, func(name, _ string) bool { return !isIdentity(name) })
		case c.reset:
			delete(s.values, c.name)
		default:
			s.values[c.name] = c.value
		}
		if c.name == sqltext.SessionAuthorization && !c.local {
			if s.values[sqltext.Role] = "none"; c.reset { // the server then returns to the role of the login
				delete(s.values, sqltext.Role)
			}
		}
	}
}

// mention remembers the custom settings among the names, and reports whether there is room for them.
func (s *settings) mention(names []string) bool {
	for _, name := range names {
		if strings.Contains(name, ".") && !s.custom[name] && !strings.Contains(name, "\x00") {
			if len(s.custom) >= maxSettings || len(name) > 1024 {
				return false
			}
			s.custom[strings.Clone(name)] = true
		}
	}
	return true
}

func (s *settings) all() map[string]string {
	all := maps.Clone(s.defaults)
	maps.Copy(all, s.values)
	return all
}

// watched are the settings on which the proxy's decisions depend.
func (s *session) watched() []string {
	return []string{keySetting, cmp.Or(s.proxy.options.Setting, keySetting), searchPath, defaultIsolation, sqltext.Role}
}

func readSettings(names []string) command {
	return sql("SELECT n, pg_catalog.current_setting(n, true) FROM pg_catalog.unnest($1::pg_catalog.text[]) n", pg.TextArray(names))
}

// askPID detects a pooler, which announces a process id that is not the server's.
var askPID = sql("SELECT pg_catalog.pg_backend_pid()")

func (b *backend) notePID(row []*string) {
	b.pooled = text(row[0]) != strconv.Itoa(int(b.server.PID()))
}

func (b *backend) formats() map[string]string {
	formats := map[string]string{}
	for _, name := range formatSettings {
		if value, reported := b.parameters[name]; reported {
			formats[strings.ToLower(name)] = value
		}
	}
	return formats
}

// readDefaults asks the server, since the key may come from the client's options or from ALTER ROLE.
func (s *session) readDefaults() error {
	rows, err := s.current.query(askPID, readSettings(s.watched()))
	if err != nil {
		return err
	}
	s.current.notePID(rows[0])
	s.settings = settings{defaults: s.current.formats(), values: map[string]string{}, custom: map[string]bool{}}
	for _, row := range rows[1:] {
		if row[1] != nil {
			s.settings.defaults[text(row[0])] = *row[1]
		}
	}
	return nil
}

// askKey reads the watched settings after a statement that may have changed them.
func (s *session) askKey() error {
	b, t := s.current, &s.tx
	if !t.started && !b.unsynced && !b.alive() {
		return b.lostWithState()
	}
	var commands []command
	if !t.started && t.opaque {
		commands, t.started = t.preludeCommands(), true
	}
	watched := s.watched()
	rows, err := b.exchange(append(commands, readSettings(watched)), !b.unsynced && (t.block || !t.started))
	if err != nil {
		return err
	}
	if len(t.changes) > maxChanges {
		t.changes, t.opaque = nil, true
	}
	for _, row := range rows[len(rows)-len(watched):] {
		if name := text(row[0]); t.started {
			t.changes = append(t.changes, change{name: name, value: text(row[1]), local: true})
		} else if row[1] != nil {
			s.settings.values[name] = *row[1]
		}
	}
	t.keyUnsure = false
	return nil
}

// restore gives a connection the session's settings, and drops the prepared statements that the session has dropped.
func (s *session) restore(b *backend, settings map[string]string) error {
	var commands []command
	fresh := b.settings == nil
	if fresh {
		commands, b.settings = append(commands, askPID), b.formats()
	}
	commands = append(commands, settingCommands(b.settings, settings)...)
	if b.deallocations != s.deallocations {
		b.deallocations = s.deallocations
		for name, p := range b.prepared {
			if s.prepared[name] != p && !isOwn(p) {
				b.writeClose(name)
				delete(b.prepared, name)
			}
		}
	}
	if len(commands) == 0 && len(b.out.Bytes) == 0 {
		return nil
	}
	rows, err := b.query(commands...)
	if err == nil && fresh {
		b.notePID(rows[0])
	}
	return err
}

// settingCommands turn one set of settings into another. The encoding comes first, since the other values are in it.
// The role comes last, since it may not be allowed to change the others.
func settingCommands(have, want map[string]string) (commands []command) {
	set := func(name string, from map[string]string) {
		if value, given := from[name]; given {
			commands = append(commands, sql("SELECT pg_catalog.set_config($1, $2, false)", name, value))
		} else {
			commands = append(commands, sql("SELECT pg_catalog.set_config($1, NULL, false)", name))
		}
	}
	if maps.Equal(have, want) {
		return nil
	}
	const user, role, encoding = sqltext.SessionAuthorization, sqltext.Role, "client_encoding"
	if have[user] != "" {
		set(user, nil)
	}
	hadRole := cmp.Or(have[role], "none") != "none"
	if hadRole {
		set(role, map[string]string{role: "none"})
	}
	if have[encoding] != want[encoding] {
		set(encoding, want)
	}
	both := maps.Clone(have)
	maps.Copy(both, want)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		old, had := have[name]
		if value, wanted := want[name]; (old != value || had != wanted) && name != encoding && !isIdentity(name) {
			set(name, want)
		}
	}
	if want[user] != "" {
		set(user, want)
	}
	if hadRole || have[role] != want[role] || have[user]+want[user] != "" {
		set(role, want)
	}
	return commands
}
