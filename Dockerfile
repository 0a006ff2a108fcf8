FROM golang:1.26-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-X main.version=${VERSION}" -o /bucketshift ./cmd/bucketshift

FROM alpine:3
COPY --from=build /bucketshift /usr/local/bin/bucketshift
COPY --from=build /src/LICENSE /src/internal/ui/server/web/lib/LICENSE.* /usr/share/licenses/bucketshift/
USER nobody
ENTRYPOINT ["bucketshift"]
