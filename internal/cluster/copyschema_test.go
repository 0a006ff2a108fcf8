package cluster

import (
	"testing"

	"github.com/bucketshift/bucketshift/internal/config"
)

func TestPasswordStaysOffTheCommandLine(t *testing.T) {
	for given, want := range map[config.Secret]string{
		"postgres://dba:secret@db0:5432/app":                 "postgres://dba@db0:5432/app",
		"postgresql://dba:se@cr:et@db0,db1/app":              "postgresql://dba@db0,db1/app",
		"postgres://db0:5432/app?user=me@example":            "postgres://db0:5432/app?user=me@example",
		"postgres://db0/app?password=secret&sslmode=require": "postgres://db0/app?sslmode=require",
		"postgres://db0/app?sslmode=require&password=secret": "postgres://db0/app?sslmode=require",
		`host=db0 password = 'a \' b://c@d' dbname=app`:      "host=db0  dbname=app",
		"host=db0 password=se&cret dbname=app":               "host=db0  dbname=app",
	} {
		if got := withoutPassword(given); got != want {
			t.Errorf("%s becomes %s, want %s", string(given), got, want)
		}
	}
}
