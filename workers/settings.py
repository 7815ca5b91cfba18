"""The environment variables that Bramka's processes read."""

from enum import StrEnum


class Setting(StrEnum):
    """Workers, the inbox, the commands and `Client.connect` take their settings from the environment.

    A list of people looks like `lead@example.com, group:Finance Team`. Commas, semicolons and new lines part its
    entries, and so do spaces between addresses and groups. Put a name that has a space in double quotes. Letter case is
    ignored, and there are no wildcards.
    """

    STORE = "BRAMKA_STORE"
    """The URL of the store, which all the processes of a task queue must share. By default it is `~/.bramka/store.db`.

    `sqlite:////absolute/path.db` serves any number of processes on one machine, and cannot be on a network file system.
    A new file is readable only by its owner. Back it up with SQLite's `.backup`.

    `postgresql://user@host/database` needs the extra `bramka[postgres]`, and takes libpq's parameters, such as
    `?sslmode=verify-full`. Percent-encode the user and the password, or leave the password to `PGPASSWORD`. Each
    process opens up to 8 connections. Claims, verdicts and the results of effects are flushed to disk even if the
    server has `synchronous_commit` off.

    A URL can list several servers, as in `postgresql://bramka@db-a,db-b/bramka`. Bramka connects only to one that takes
    writes, and runs pause while there is none. To read from a replica on purpose, add `?target_session_attrs=any`.

    Only `bramka migrate`, `bramka dev` and a worker create or migrate a store.
    """
    TASK_QUEUE = "BRAMKA_TASK_QUEUE"
    """The default of the commands' `--task-queue`, which is otherwise `bramka`."""
    USER = "BRAMKA_USER"
    """Your name for the record: the default of `--by`, and of a run's `starter`. By default it is your login name."""
    KEY = "BRAMKA_KEY"
    """The path of the private key with which commands sign your decisions. It is the default of `--key`."""
    LOG_LEVEL = "BRAMKA_LOG_LEVEL"
    """The default of `--log-level`, which is otherwise `info`. An app that sets up `logging` keeps its handlers."""
    CODEC = "BRAMKA_CODEC"
    """A payload codec for every process, as `module:name`.

    It names a `PayloadCodec` or a `DataConverter`, or a class or function that makes one with no arguments. The module
    is installed or in the working folder, and the process stops if it cannot be loaded. A Temporal client that you make
    yourself keeps its own converter. Temporal encodes the messages of failures only if a `DataConverter` has
    `failure_converter_class=DefaultFailureConverterWithEncodedAttributes`.
    """
    TEMPORAL_CLI = "BRAMKA_TEMPORAL_CLI"
    """The `temporal` program for `bramka dev` and `Harness`.

    By default it is the one on the path. If there is none, Bramka fetches one into `~/.cache/bramka`, from conda-forge
    if `micromamba` is installed, and otherwise through Temporal's SDK.
    """

    INBOX_URL = "BRAMKA_INBOX_URL"
    """The inbox's address as people use it, with no path.

    An inbox that listens beyond loopback needs it, and it must start with `https://` unless it names this machine.
    Workers read it for the links in notices, which otherwise lead to `http://127.0.0.1:8300`.
    """
    INBOX_KEY = "BRAMKA_INBOX_KEY"
    """The path of the private key with which the inbox signs decisions.

    A person's group counts only if this key lists it too. Without a key the inbox sends unsigned decisions, which do
    not count where a policy lists approvers or groups.
    """
    INBOX_OPERATORS = "BRAMKA_INBOX_OPERATORS"
    """The list of people who are operators in the inbox. By default nobody is."""
    INBOX_AUDITORS = "BRAMKA_INBOX_AUDITORS"
    """The list of people who see what operators see, and can change nothing. By default nobody does."""

    OIDC_ISSUER = "BRAMKA_OIDC_ISSUER"
    """The issuer URL of the OpenID Connect provider through which people sign in to the inbox.

    The inbox uses the code flow with PKCE, and reads the claims that the ID token lacks from the userinfo endpoint. A
    session lasts 8 hours, so a change at the provider shows at the next sign-in.
    """
    OIDC_CLIENT_ID = "BRAMKA_OIDC_CLIENT_ID"
    """The id of the client that you registered with the provider."""
    OIDC_CLIENT_SECRET = "BRAMKA_OIDC_CLIENT_SECRET"
    """That client's secret. A public client has none."""
    OIDC_ALLOW = "BRAMKA_OIDC_ALLOW"
    """The list of people who may sign in through the provider. It is required.

    When the inbox restarts with a list that leaves someone out, their sessions end.
    """
    OIDC_SCOPES = "BRAMKA_OIDC_SCOPES"
    """The scopes to ask for besides `openid`. By default they are `email profile`."""
    OIDC_NAME_CLAIM = "BRAMKA_OIDC_NAME_CLAIM"
    """The claim that names a person. By default it is `email`, which counts only if the provider has verified it.

    Choose one that people cannot edit, because whoever holds a name decides as that person.
    """
    OIDC_GROUPS_CLAIM = "BRAMKA_OIDC_GROUPS_CLAIM"
    """The claim that holds a person's group, or a list of them. By default it is `groups`."""
    OIDC_TENANTS_CLAIM = "BRAMKA_OIDC_TENANTS_CLAIM"
    """The claim that holds a person's tenant, or a list of them. Without this setting, everyone has all tenants.

    `*` alone is all tenants, and someone without the claim cannot sign in. Choose a claim that people cannot edit.
    Setting or changing it ends the sessions that began through the provider.
    """

    TEMPORAL_ADDRESS = "TEMPORAL_ADDRESS"
    """Where Temporal is. By default it is `localhost:7233`.

    The other variables of Temporal's SDK work too. `TEMPORAL_API_KEY` turns TLS on, as for Temporal Cloud.
    `TEMPORAL_TLS_CLIENT_CERT_PATH`, `TEMPORAL_TLS_CLIENT_KEY_PATH` and `TEMPORAL_TLS_SERVER_CA_CERT_PATH` set up mutual
    TLS. `TEMPORAL_PROFILE` and `TEMPORAL_CONFIG_FILE` choose a profile that `temporal config` wrote, and variables win
    over the profile.
    """
    TEMPORAL_NAMESPACE = "TEMPORAL_NAMESPACE"
    """The Temporal namespace. By default it is `default`."""
    ANTHROPIC_API_KEY = "ANTHROPIC_API_KEY"
    """The key for Claude. The other credentials of Anthropic's SDK work too."""
    ANTHROPIC_BASE_URL = "ANTHROPIC_BASE_URL"
    """The address of a gateway to Claude."""
    OTEL_ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
    """Where `bramka worker` and `bramka dev` send traces and metrics. It needs the extra `bramka[otlp]`.

    They also export if `OTEL_TRACES_EXPORTER` or `OTEL_METRICS_EXPORTER` is set. The other `OTEL_*` variables mean what
    they do in the Python SDK, whose default protocol is gRPC, and the service's name is `bramka` unless you set one. An
    app that sets up its own tracer provider keeps it, and must then set up its metrics too.
    """
    FASTEMBED_CACHE_PATH = "FASTEMBED_CACHE_PATH"
    """Where the model for `Memory(embeddings=True)` is kept. By default it is downloaded into a temporary folder."""
