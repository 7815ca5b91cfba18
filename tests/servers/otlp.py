"""A loopback OTLP/HTTP receiver, in place of a collector."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def attributes(item):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in item.attributes}


class Receiver:
    def __init__(self):
        self.received = received = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                received.append((self.path, self.rfile.read(int(self.headers["content-length"]))))
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _requests(self, path, kind):
        return [kind.FromString(body) for to, body in list(self.received) if to == path]

    @property
    def _traces(self):
        return [
            part for sent in self._requests("/v1/traces", ExportTraceServiceRequest) for part in sent.resource_spans
        ]

    @property
    def services(self):
        return {attributes(part.resource)["service.name"] for part in self._traces}

    @property
    def spans(self):
        return [span for part in self._traces for scope in part.scope_spans for span in scope.spans]

    def points(self, name):
        """A histogram's latest points from each process. They are cumulative."""
        sent = self._requests("/v1/metrics", ExportMetricsServiceRequest)
        found = [
            m for one in sent for part in one.resource_metrics for scope in part.scope_metrics for m in scope.metrics
        ]
        points = [point for metric in found if metric.name == name for point in metric.histogram.data_points]
        return list({(point.start_time_unix_nano, str(attributes(point))): point for point in points}.values())
