// Package page is the read-only status page at /. Its script asks /v1/status once a second.
package page

import (
	"embed"
	"encoding/json"
	"net/http"
)

//go:embed index.html *.css *.js *.svg
var assets embed.FS

// policy allows the page's own files and requests, and no way to turn a string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Routes gives the handlers of the page, its files and its data, by pattern.
func Routes(status func() any) map[string]http.HandlerFunc {
	routes := map[string]http.HandlerFunc{
		"/{$}": serveFile("index.html"),
		"/v1/status": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Cache-Control", "no-store")
			_ = json.NewEncoder(w).Encode(status()) // the client has gone
		},
	}
	files, _ := assets.ReadDir(".") // it is embedded
	for _, file := range files {
		routes["/assets/"+file.Name()] = serveFile(file.Name())
	}
	delete(routes, "/assets/index.html")
	return routes
}

func serveFile(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-cache")
		http.ServeFileFS(w, r, assets, name)
	}
}
