package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"

	"github.com/bucketshift/bucketshift/client"
)

// A request table makes it safe to send a write again, which is the cure for ErrCommitUnknown.
// It has the bucket column, so it moves with the bucket and still answers after a cutover.
func ExampleClient_Write() {
	ctx := context.Background()
	router, err := client.New(exampleConfig(`
		CREATE TABLE accounts (tenant_id int PRIMARY KEY, balance int NOT NULL);
		CREATE TABLE requests (tenant_id int, request_id text, PRIMARY KEY (tenant_id, request_id));
		INSERT INTO accounts VALUES (42, 0)`))
	if err != nil {
		log.Fatal(err)
	}
	defer router.Close()

	deposit := func(tenant, requestID string, amount int) (err error) {
		for range 5 {
			err = router.Write(ctx, tenant, func(tx pgx.Tx) error {
				// If an earlier attempt is still committing, this waits for its outcome.
				tag, err := tx.Exec(ctx, "INSERT INTO requests VALUES ($1, $2) ON CONFLICT DO NOTHING", tenant, requestID)
				if err != nil || tag.RowsAffected() == 0 {
					return err
				}
				_, err = tx.Exec(ctx, "UPDATE accounts SET balance = balance + $2 WHERE tenant_id = $1", tenant, amount)
				return err
			})
			if !errors.Is(err, client.ErrCommitUnknown) {
				break
			}
		}
		return err
	}
	fmt.Println(deposit("42", "first", 100), deposit("42", "first", 100), deposit("42", "second", 5))

	var balance int
	err = router.Read(ctx, "42", func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, "SELECT balance FROM accounts WHERE tenant_id = 42").Scan(&balance)
	})
	fmt.Println(balance, err)
	// Output:
	// <nil> <nil> <nil>
	// 105 <nil>
}
