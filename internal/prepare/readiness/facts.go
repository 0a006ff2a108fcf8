package readiness

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/seq"
)

// fact is a row of facts.sql. Two shards agree on it if they have the same Value under its ID.
type fact struct {
	Kind, ID, Value string
	Statements      []string
	Undo            string
	Roles           []string // quoted. The first is the one that it is about
	Secret          bool     // its statements must not be shown
	Minor           bool
}

// inDatabase gives a statement of facts.sql the name of the shard's database.
func (s *State) inDatabase(statement string) string {
	return strings.Replace(statement, `:"DBNAME"`, s.database, 1)
}

// hasRole is true of predefined roles and of the first superuser too, which facts.sql leaves out.
func (s *State) hasRole(role string, model *State) bool {
	_, ours := s.byID["role "+role]
	_, theirs := model.byID["role "+role]
	return ours || !theirs
}

// neededRoles finds the roles that own or may use something here, and their members, as which the application may log in.
func (s *State) neededRoles() map[string]bool {
	roles := append(s.definitions.Roles(), "pg_read_all_data", "pg_write_all_data")
	for _, f := range s.facts {
		if f.Kind == "privileges" {
			roles = append(roles, f.Roles...)
		}
	}
	needed := seq.Set(roles)
	for more := true; more; {
		more = false
		for _, f := range s.facts {
			if f.Kind == "membership" && needed[f.Roles[1]] && !needed[f.Roles[0]] && f.Roles[0] != s.role && !s.rules.MayDiffer("role "+f.Roles[0]) {
				needed[f.Roles[0]], more = true, true
			}
		}
	}
	return needed
}

// compareRoles leaves every change to a person: a role belongs to the whole server, and its password cannot be read.
// bucketshift's own role is judged by what it may do, in another check.
func (s *State) compareRoles(other *State) (differences []Difference) {
	needed := s.neededRoles()
	for _, kind := range []string{"role", "membership"} {
		for _, f := range s.facts {
			theirs, has := other.byID[f.ID]
			if f.Kind != kind || has && theirs.Value == f.Value || !needed[f.Roles[len(f.Roles)-1]] || !needed[f.Roles[0]] || f.Roles[0] == s.role {
				continue
			}
			d := Difference{ID: f.ID, Weight: Blocking, Otherwise: has, Remedy: script(f.Statements)}
			if has {
				d.Remedy = fmt.Sprintf("ALTER ROLE %s %s;", f.Roles[0], f.Value)
			} else if strings.HasPrefix(f.Value, "LOGIN") {
				d.Remedy += " -- and give it its password"
			}
			differences = append(differences, d)
		}
	}
	return differences
}

var factStages = map[string]stage{
	"extension": extensions, "definition": definitions, "setting": settings, "server setting": settings, "privileges": settings,
	"event trigger": last,
}

func (s *State) compareFacts(other *State) (differences []Difference) {
	needed := s.neededRoles()
	for _, f := range s.facts {
		theirs, has := other.byID[f.ID]
		if has && theirs.Value == f.Value || !s.counts(f, other, needed) {
			continue
		}
		d := Difference{ID: f.ID, Weight: Blocking, Otherwise: has, stage: factStages[f.Kind], roles: f.Roles}
		d.statements = seq.Map(f.Statements, other.inDatabase)
		d.Remedy, d.Intrusive, d.undo = script(d.statements), f.Kind == "setting" && !has, []string{s.inDatabase(f.Undo)}
		switch {
		case f.Kind == "privileges" && slices.Equal(f.Roles, []string{s.role}), f.Minor && f.Kind == "setting":
			d.Weight = Harmless
		case f.Minor:
			d.Weight = Minor
		case f.Kind == "extension" && !has && s.rules.OneBucket(): // its move creates it
			d.Weight = Harmless
		}
		if has && theirs.Kind != "server setting" {
			d.stage = byHand // somebody has chosen the other value
		}
		switch {
		case f.Statements == nil:
			d.stage, d.Remedy = byHand, byPgDump+f.ID
		case f.Secret:
			d.Remedy = "-- bucketshift init --copy-schema brings " + f.ID + ", which may hold a secret"
			if has {
				d.Remedy = other.inDatabase(f.Undo) + "; -- then: " + d.Remedy[3:]
			}
		case f.Kind == "user mapping":
			d.Remedy += " -- with the OPTIONS that it has on " + s.Name
		case has && f.Kind == "extension":
			d.Remedy = fmt.Sprintf("ALTER %s SET SCHEMA %s;", strings.Replace(f.ID, "extension", "EXTENSION", 1), f.Value)
		case has && (f.Kind == "definition" || f.Kind == "event trigger"):
			d.Remedy = f.Undo + ";\n" + d.Remedy
		}
		differences = append(differences, d)
	}
	return differences
}

// counts reports whether a fact that the other shard does not share is a difference.
func (s *State) counts(f fact, other *State, needed map[string]bool) bool {
	_, has := other.byID[f.ID]
	switch f.Kind {
	case "role", "membership":
		return false
	case "version": // each version of PostgreSQL comes with its own
		return has && s.version == other.version
	case "server setting": // the other shard's may be hidden by a setting of bucketshift's role
		return has
	case "setting":
		return len(f.Roles) == 0 || needed[f.Roles[0]] || other.hasRole(f.Roles[0], s) && !s.byID["role "+f.Roles[0]].Minor
	}
	return true
}
