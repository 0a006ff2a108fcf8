package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

// cpu is the time that this process and the backends of the source's application have run. Other work on the machine
// disturbs it less than it does a rate. It is 0 unless the servers are on this machine, and that has /proc.
func (s *site) cpu(ctx context.Context) (time.Duration, error) {
	backends, err := s.backendsCPU(ctx, "application_name", s.source.shard)
	if err != nil || backends == 0 {
		return 0, err
	}
	var own syscall.Rusage
	err = syscall.Getrusage(syscall.RUSAGE_SELF, &own)
	return backends + time.Duration(own.Utime.Nano()+own.Stime.Nano()), err
}

// backendsCPU is the time that the source's backends have run which have a value in a column of pg_stat_activity. It is 0 as cpu is.
func (s *site) backendsCPU(ctx context.Context, column, value string) (total time.Duration, err error) {
	if !s.local {
		return 0, nil
	}
	rows, _ := s.source.db.Query(ctx, `SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND `+column+` = $1`, value)
	pids, err := pgx.CollectRows(rows, pgx.RowTo[int])
	for _, pid := range pids {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", pid))
		first, _, _ := strings.Cut(string(text), " ")
		ran, _ := strconv.ParseInt(first, 10, 64)
		if ran == 0 {
			return 0, nil
		}
		total += time.Duration(ran)
	}
	return total, err
}
