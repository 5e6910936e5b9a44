# Build from the repository's root: docker build -f deploy/Dockerfile -t airlock .
FROM --platform=$BUILDPLATFORM golang:1.27 AS build
ARG TARGETARCH
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /root-fs/usr/bin/ ./cmd/... \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /root-fs/etc/ssl/certs/ca-certificates.crt \
 && install -d -m 1777 /root-fs/tmp \
 && install -d /state

FROM scratch
COPY --from=build /root-fs/ /
COPY --from=build --chown=65532:65532 /state /var/lib/airlock
ENV PATH=/usr/bin HOME=/var/lib/airlock AIRLOCK_HOME=/var/lib/airlock AIRLOCK_LISTEN=0.0.0.0:7420
USER 65532:65532
EXPOSE 7420
ENTRYPOINT ["airlock"]
CMD ["serve"]
