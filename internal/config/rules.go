package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/seq"
)

// Rule is one [tables."..."] section.
type Rule struct {
	BucketColumn string
	Follows      []Link
	Shared       bool
	Referenced   bool     // shared = "referenced": of a Shared table, only the rows that a bucket refers to are copied
	OwnedBy      []string // the tables to whose rows its own belong, by their foreign keys
	SharesNulls  bool     // shared = "where_null": rows with a bucket move, and the others are shared
	Home         string   // the only shard on which it is written
	Ignore       bool
}

// Link is one way from a table's rows to the rows that they follow.
type Link struct {
	Table string
	On    map[string]string   // the parent's column for each of the table's; nil for those of its foreign key
	When  map[string][]string // the values that a row must have in these columns
	// Ignore says that the rows which When describes follow nothing, and are meant to stay. There is then no Table.
	Ignore bool
}

// writtenRule is a Rule as the file has it.
type writtenRule struct {
	// The column that holds the bucket in this table.
	BucketColumn string `toml:"bucket_column"`
	// Its rows move with their parents in this table. An entry is a name, or
	// `{ table = "posts", on = { record_id = "id" }, when = { record_type = "Post" } }`, or
	// `{ ignore = true, when = { record_type = "User" } }` for rows that stay. Up to 100.
	Follows any `toml:"follows" takes:"entry or list"`
	// Its rows are copied when the bucket's rows in these tables refer to them. Up to 100.
	OwnedBy any `toml:"owned_by" takes:"text or list"`
	// `true` copies all its rows, and `"referenced"` those that the bucket refers to. `"where_null"` moves the rows
	// that have a bucket, and copies those with NULL.
	Shared any `toml:"shared" takes:"boolean or text"`
	// The only shard on which it is written. The others subscribe to it.
	Home string `toml:"home"`
	// Moves leave it alone.
	Ignore bool `toml:"ignore"`
}

const (
	// MaxLinks bounds the entries of one follows.
	MaxLinks      = 100
	linkExample   = `{ table = "posts", on = { record_id = "id" }, when = { record_type = "Post" } }`
	ignoreExample = `{ ignore = true, when = { record_type = "User" } }`
)

func (c *Config) addRules(doc *document, f file) (err error) {
	for _, table := range slices.Sorted(maps.Keys(f.Tables)) {
		if c.Tables.Rules[table], err = c.parseRule(doc, table, f.Tables[table]); err != nil {
			return err
		}
	}
	return nil
}

func (c *Config) parseRule(doc *document, table string, written writtenRule) (Rule, error) {
	rule := Rule{BucketColumn: written.BucketColumn, OwnedBy: names(written.OwnedBy), Home: written.Home, Ignore: written.Ignore}
	switch text, _ := written.Shared.(string); {
	case written.Shared == true:
		rule.Shared = true
	case strings.EqualFold(text, "referenced"):
		rule.Shared, rule.Referenced = true, true
	case strings.EqualFold(text, "where_null"):
		rule.SharesNulls = true
	case written.Shared != nil && written.Shared != false:
		return rule, doc.refuse("tables", table, "shared").because("shared has an invalid value").
			Then(`write shared = true, without quotes, or shared = "where_null", or shared = "referenced"`)
	}
	if written.OwnedBy != nil && (rule.OwnedBy == nil || len(rule.OwnedBy) > MaxLinks) {
		return rule, doc.refuse("tables", table, "owned_by").because("owned_by takes the name of a table, or a list of up to %d", MaxLinks).
			Then(`name the table whose foreign key refers to this one, as in owned_by = "attachments"`)
	}
	if rule.Home != "" && !slices.Contains(c.ShardNames(), rule.Home) {
		return rule, doc.refuse("tables", table, "home").because("the home of table %s, %q, is not a shard", table, rule.Home).
			Then("use one of %s", strings.Join(c.ShardNames(), ", "))
	}
	if written.Follows != nil && written.Follows != "" {
		at, entries := doc.refuse("tables", table, "follows"), listed(written.Follows)
		if len(entries) == 0 || len(entries) > MaxLinks {
			return rule, at.because("follows lists %d tables", len(entries)).Then("list from 1 to %d, each as %s", MaxLinks, linkExample)
		}
		for _, entry := range entries {
			link, err := parseLink(at, entry)
			if err != nil {
				return rule, err
			}
			rule.Follows = append(rule.Follows, link)
		}
		if !slices.ContainsFunc(rule.Follows, func(link Link) bool { return !link.Ignore }) {
			return rule, at.because("follows names no table, and only ignores rows").
				Then("add an entry such as %s; or, if all rows are to stay, write ignore = true in place of follows", linkExample)
		}
	}
	kinds := []bool{rule.BucketColumn != "" || rule.SharesNulls, rule.Follows != nil, rule.OwnedBy != nil, rule.Shared, rule.Home != "", rule.Ignore}
	if len(seq.Filter(kinds, func(set bool) bool { return set })) > 1 {
		return rule, doc.refuse("tables", table).because("table %s has more than one rule", table).
			Then(`keep one of bucket_column, follows, owned_by, shared, home and ignore; only shared = "where_null" goes with bucket_column`)
	}
	return rule, nil
}

func listed(value any) []any {
	if list, isList := value.([]any); isList {
		return list
	}
	return []any{value}
}

func parseLink(at place, entry any) (link Link, err error) {
	link.Table, _ = entry.(string)
	parts, _ := entry.(map[string]any)
	seen := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(parts)) {
		lower := strings.ToLower(key)
		switch {
		case seen[lower]:
			err = at.because("an entry of follows has %s twice", lower).Then("keep one of the two")
		case lower == "table":
			link.Table, _ = parts[key].(string)
		case lower == "on":
			link.On, err = parseOn(at, parts[key])
		case lower == "when":
			link.When, err = parseWhen(at, parts[key])
		case lower == "ignore":
			var isBool bool
			if link.Ignore, isBool = parts[key].(bool); !isBool {
				err = at.because("ignore takes true or false").Then("write the entry as %s", ignoreExample)
			}
		default:
			err = at.because("unknown key %q in follows", key).Then("write each entry as %s, where on and when may be left out", linkExample)
		}
		if err != nil {
			return link, err
		}
		seen[lower] = true
	}
	switch {
	case link.Ignore && (seen["table"] || seen["on"]):
		return link, at.because("an entry of follows has both ignore and a parent").Then("write it as %s, or as %s", ignoreExample, linkExample)
	case link.Ignore && link.When == nil:
		return link, at.because("an entry of follows has ignore without when").Then("name the types that stay, as in %s", ignoreExample)
	case !link.Ignore && link.Table == "":
		return link, at.because("follows names no table").Then(`write follows = "posts", or follows = %s`, linkExample)
	}
	return link, nil
}

func parseOn(at place, value any) (map[string]string, error) {
	pairs, _ := value.(map[string]any)
	on := map[string]string{}
	for column, theirs := range pairs {
		if name, _ := theirs.(string); name != "" {
			on[column] = name
		}
	}
	if len(on) == 0 || len(on) < len(pairs) {
		return nil, at.because("on takes pairs of columns").Then(`write on = { post_id = "id" }: this table's column, then the parent's in quotes`)
	}
	return on, nil
}

func parseWhen(at place, value any) (map[string][]string, error) {
	mistake := at.because("when takes columns with their values").
		Then(`write when = { record_type = "Post" }; a value is text, a whole number or a boolean, or a list of them`)
	pairs, _ := value.(map[string]any)
	when := map[string][]string{}
	for column, values := range pairs {
		for _, one := range listed(values) {
			switch one.(type) {
			case string, int64, bool:
				when[column] = append(when[column], fmt.Sprint(one))
			default:
				return nil, mistake
			}
		}
	}
	if len(when) == 0 || len(when) < len(pairs) {
		return nil, mistake
	}
	return when, nil
}
