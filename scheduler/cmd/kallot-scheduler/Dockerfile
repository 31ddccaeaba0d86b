# First, in this directory: CGO_ENABLED=0 GOOS=linux go build -tags kube137 .
FROM scratch
COPY kallot-scheduler /
USER 65532
ENTRYPOINT ["/kallot-scheduler"]
