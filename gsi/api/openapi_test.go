package api

import (
	"net/http"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"

	"github.com/shardstream/shardstream/gsi/lookup"
	"github.com/shardstream/shardstream/internal/config"
)

func TestTheOpenAPIDocumentHasTheHandlersRoutesAndParameters(t *testing.T) {
	document, err := openapi3.NewLoader().LoadFromData(openAPI)
	require.NoError(t, err)
	require.NoError(t, document.Validate(t.Context()))

	var served, described []string
	server := &Server{
		Config: &config.Config{}, Finder: &lookup.Finder{}, Pages: map[string]http.HandlerFunc{"/v1/status": alive},
	}
	server.routes(func(path string, _ http.Handler, methods ...string) {
		for _, method := range methods {
			served = append(served, method+" "+path)
		}
	})
	parameters := map[string][]string{}
	for path, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			described = append(described, method+" "+path)
			for _, p := range append(operation.Parameters, item.Parameters...) {
				if p.Value.In == openapi3.ParameterInQuery {
					parameters[operation.OperationID] = append(parameters[operation.OperationID], p.Value.Name)
				}
			}
		}
	}
	require.ElementsMatch(t, served, described)
	for operation, taken := range map[string][]string{
		"lookup": lookupParameters, "lookupBatch": batchParameters, "claim": claimParameters,
		"release": releaseParameters, "route": {"key"},
	} {
		require.ElementsMatch(t, taken, parameters[operation], operation)
	}
}
