// Command router follows the placement at a URL, and prints a key's shard, or the error, at each epoch.
// The upgrade test builds it against the released client.
package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/shardstream/shardstream/gsi/client"
)

func main() {
	shards, err := client.ShardsFromFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	api := client.New(os.Args[2], client.Options{})
	router, err := client.NewRouter(context.Background(), api, client.RouterOptions{Shards: shards})
	if err != nil {
		log.Fatal(err)
	}
	for shown := int64(-1); ; time.Sleep(5 * time.Millisecond) {
		if epoch := router.Epoch(); epoch > shown {
			_, shard, err := router.Pool(os.Args[3])
			log.Printf("epoch %d: shard %q, error %v", epoch, shard, err)
			shown = epoch
		}
	}
}
