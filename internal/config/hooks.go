package config

import (
	"strings"
	"time"
)

// Hooks is the programs that run around each try at a cutover.
type Hooks struct {
	Before, After Hook
	Timeout       time.Duration // of each run
}

// Hook is one key of [hooks].
type Hook struct {
	Key     string
	Command []string // a program and its arguments; nil if the key is not set
}

type writtenHooks struct {
	// Runs before each attempt.
	Before any `toml:"before_cutover" takes:"list"`
	// Runs after each attempt, whether it succeeded or not.
	After any `toml:"after_cutover" takes:"list"`
	// The limit for each run; 1ms to 10m.
	Timeout Duration `toml:"timeout"`
}

func (c *Config) addHooks(doc *document, f writtenHooks) (err error) {
	if c.Hooks.Before, err = parseHook(doc, "before_cutover", f.Before); err != nil {
		return err
	}
	if c.Hooks.After, err = parseHook(doc, "after_cutover", f.After); err != nil {
		return err
	}
	c.Hooks.Timeout = time.Duration(f.Timeout)
	if c.Hooks.Timeout < time.Millisecond || c.Hooks.Timeout > 10*time.Minute {
		return doc.refuse("hooks", "timeout").because("timeout under [hooks] is out of range").Then(`set it to a time from "1ms" to "10m"`)
	}
	return nil
}

// parseHook never repeats the value in an error: an argument may hold a password.
func parseHook(doc *document, key string, value any) (Hook, error) {
	hook := Hook{Key: key}
	refuse := func(problem string) (Hook, error) {
		return hook, doc.refuse("hooks", key).because("%s %s", key, problem).
			Then(`list the program and each argument in quotes of its own, as in %s = ["./repoint", "--port", "6432"]; no shell reads them`, key)
	}
	items, isList := value.([]any)
	if value != nil && !isList {
		return refuse("is not a list")
	}
	for i, item := range items {
		word, isText := item.(string)
		switch {
		case !isText || strings.ContainsRune(word, 0):
			return refuse("has an item that is not text")
		case i == 0 && strings.TrimSpace(word) == "":
			return refuse("names no program")
		}
		hook.Command = append(hook.Command, word)
	}
	return hook, nil
}
