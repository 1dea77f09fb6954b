# From the repository's root: docker build -f deploy/Dockerfile -t shardstream .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH
ARG VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /shardstream ./cmd/shardstream

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# ClickHouse's client loads the server's time zone.
COPY --from=build /usr/local/go/lib/time/zoneinfo.zip /zoneinfo.zip
ENV ZONEINFO=/zoneinfo.zip
COPY --from=build /shardstream /shardstream
USER 65532:65532
WORKDIR /etc/shardstream
EXPOSE 8080
ENTRYPOINT ["/shardstream"]
CMD ["run"]
