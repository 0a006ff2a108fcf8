package serve

import (
	"os"
	"sync"

	"github.com/bucketshift/bucketshift/internal/config"
	"github.com/bucketshift/bucketshift/internal/refusal"
)

// configFile compares the file with the text that a service runs on. It compares all of it, so that no setting can be overlooked.
type configFile struct {
	path    string // "" for a pipe, which cannot be read again
	running string

	mu       sync.Mutex
	rejected string // the latest text that could not be loaded
	why      error
}

var errReloading = refusal.New(refusal.Refused, "the configuration has just changed, and serve is taking it up").Then("try again in a moment")

// loadConfig returns a configuration, and the file with the very text that it was made from.
func loadConfig(path string) (*config.Config, *configFile, error) {
	cfg, err := config.Load(path)
	if err != nil {
		return nil, nil, err
	}
	if info, err := os.Stat(cfg.Path); err != nil || !info.Mode().IsRegular() {
		return cfg, &configFile{}, nil
	}
	file := &configFile{path: cfg.Path}
	if file.running, err = file.read(); err != nil {
		return nil, nil, err
	}
	cfg, err = config.Parse(file.path, []byte(file.running))
	return cfg, file, err
}

func (f *configFile) read() (string, error) {
	if f.path == "" {
		return "", nil
	}
	text, err := config.ReadText(f.path, config.MaxFileBytes)
	if err != nil {
		return "", refusal.New(refusal.Usage, "cannot read it: %v", err).Then("put the file back, and let the user of serve read it")
	}
	return string(text), nil
}

// check returns nil while the file says what the service runs on.
func (f *configFile) check() error {
	text, err := f.read()
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case err != nil:
		return notReloaded(err)
	case text == f.running:
		return nil
	case f.why != nil && text == f.rejected:
		return f.why
	}
	return errReloading
}

func (f *configFile) reject(text string, cause error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rejected, f.why = text, notReloaded(cause)
	return f.why
}

func notReloaded(cause error) error {
	r := refusal.From(cause)
	remedy := "serve tries again by itself, and takes no new work until then"
	if r.Remedy != "" {
		remedy = r.Remedy + "\n  " + remedy
	}
	return refusal.New(refusal.Refused, "the configuration has changed, and serve has not taken it up: %s", r.Problem).Then("%s", remedy)
}
