version: v2
plugins:
  - local: .cache/tools/protoc-gen-go
    out: proto
    opt: paths=source_relative
  - local: .cache/tools/protoc-gen-go-grpc
    out: proto
    opt: paths=source_relative
