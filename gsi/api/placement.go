package api

import "net/http"

func (s *Server) placement(w http.ResponseWriter, _ *http.Request) {
	p := s.Placement.Placement()
	writeJSON(w, map[string]any{"epoch": p.Epoch, "shards": p.Shards, "placement": p.Spec})
}
