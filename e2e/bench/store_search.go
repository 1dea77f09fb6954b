package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/shardstream/shardstream/deploy/stack"
)

func sinkSearch(ctx context.Context, b *bench) (outcome, error) {
	server, err := b.stack.StartSearch(ctx, b.newName("search"), stack.SearchOptions{Fast: true})
	if err != nil {
		return outcome{}, err
	}
	b.later(func(context.Context) { _ = server.Remove() })
	f, err := b.newFleet(ctx, orders)
	if err != nil {
		return outcome{}, err
	}
	return b.drainIntoStore(ctx, f, searchStore{b, server}, b.sized(80_000), 0.8)
}

type searchStore struct {
	*bench
	server *stack.Search
}

func (s searchStore) target() (object, string) {
	return object{"search": object{"url": s.server.URL(), "tables": object{"orders": object{}}}}, "search"
}

func (s searchStore) pid() int { return s.server.PID() }

// ask decodes the answer, unless into is nil.
func (s searchStore) ask(ctx context.Context, method, path string, body []byte, into any) error {
	answer, err := ask(ctx, method, s.server.URL()+"/"+path, body)
	if err != nil || into == nil {
		return err
	}
	return json.Unmarshal(answer, into)
}

// checkpoints gets the documents by ID, because a search would see them only after a refresh.
func (s searchStore) checkpoints(ctx context.Context, p *pipeline) ([]map[int]string, error) {
	var ids []string
	for partition := range p.topic.partitions {
		ids = append(ids, fmt.Sprintf(`"checkpoint-%d"`, partition))
	}
	var answer struct {
		Docs []struct {
			Found  bool
			Source struct{ Ledger string } `json:"_source"`
		}
	}
	request := `{"ids": [` + strings.Join(ids, ", ") + `]}`
	err := s.ask(ctx, http.MethodPost, p.config.Name+".state/_mget", []byte(request), &answer)
	checkpoints := map[int]string{}
	for partition, document := range answer.Docs {
		if document.Found {
			checkpoints[partition] = document.Source.Ledger
		}
	}
	return []map[int]string{checkpoints}, err
}

func (s searchStore) requireFilled(ctx context.Context, p *pipeline, rows int) error {
	return s.requireDocuments(ctx, p.config.Name+"-orders", rows)
}

func (s searchStore) requireDocuments(ctx context.Context, index string, wanted int) error {
	if err := s.ask(ctx, http.MethodPost, index+"/_refresh", nil, nil); err != nil {
		return err
	}
	var found struct{ Count int }
	if err := s.ask(ctx, http.MethodGet, index+"/_count", nil, &found); err != nil {
		return err
	}
	return requireCount("documents", found.Count, wanted)
}

// prepareRaw posts bulk requests, a few at a time, to an index with the same mappings and settings.
func (s searchStore) prepareRaw(ctx context.Context, p *pipeline, rows int) (rawLoad, error) {
	const inFlight = 3
	alias := p.config.Name + "-orders"
	definition, err := s.definition(ctx, alias)
	if err != nil {
		return rawLoad{}, err
	}
	bodies, err := s.bulkBodies(ctx, alias)
	return rawLoad{
		create: func(ctx context.Context, name string) error {
			s.later(func(ctx context.Context) { _ = s.ask(ctx, http.MethodDelete, name, nil, nil) })
			return s.ask(ctx, http.MethodPut, name, definition, nil)
		},
		write: func(ctx context.Context, name string) error {
			var posts errgroup.Group
			posts.SetLimit(inFlight)
			for _, body := range bodies {
				posts.Go(func() error {
					return s.ask(ctx, http.MethodPost, name+"/_bulk?filter_path=errors", body, nil)
				})
			}
			return posts.Wait()
		},
		requireFilled: func(ctx context.Context, name string) error { return s.requireDocuments(ctx, name, rows) },
	}, err
}

func (s searchStore) definition(ctx context.Context, alias string) (definition []byte, err error) {
	var indexes map[string]struct {
		Mappings json.RawMessage
		Settings struct{ Index object }
	}
	if err := s.ask(ctx, http.MethodGet, alias, nil, &indexes); err != nil {
		return nil, err
	}
	for _, index := range indexes {
		for _, setByServer := range []string{"uuid", "creation_date", "provided_name", "version"} {
			delete(index.Settings.Index, setByServer)
		}
		return json.Marshal(object{"mappings": index.Mappings, "settings": index.Settings.Index})
	}
	return nil, fmt.Errorf("alias %s has no index", alias)
}

func (s searchStore) bulkBodies(ctx context.Context, alias string) (bodies [][]byte, err error) {
	for path, request := alias+"/_search?scroll=1m", `{"size": 4000, "sort": ["_doc"]}`; ; {
		var page struct {
			Scroll string `json:"_scroll_id"`
			Hits   struct {
				Hits []struct {
					ID     json.RawMessage `json:"_id"`
					Source json.RawMessage `json:"_source"`
				}
			}
		}
		if err := s.ask(ctx, http.MethodPost, path, []byte(request), &page); err != nil || len(page.Hits.Hits) == 0 {
			return bodies, err
		}
		var body []byte
		for _, hit := range page.Hits.Hits {
			body = fmt.Appendf(body, "{\"index\":{\"_id\":%s}}\n%s\n", hit.ID, hit.Source)
		}
		bodies = append(bodies, body)
		path, request = "_search/scroll?scroll=1m", fmt.Sprintf(`{"scroll_id": %q}`, page.Scroll)
	}
}
