"""Notices by e-mail."""

import asyncio
import copy
import inspect
import smtplib
import ssl
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from email.errors import MessageError
from email.headerregistry import Address
from email.message import EmailMessage
from email.policy import SMTP
from urllib.parse import unquote, urlsplit

from bramka.core.base.errors import DefinitionError, SetupError
from bramka.core.base.ids import fingerprint
from bramka.core.definitions.channels import Channel, PartlyDelivered
from bramka.core.privacy.logs import logger
from bramka.core.records.notices import Notice, is_loopback

_PORTS = {"smtp": 587, "smtps": 465}
_SILENCE_SECONDS = 10
_POLICY = SMTP.clone(cte_type="7bit")


class Email(Channel):
    """A channel that sends each notice as plain text through an SMTP server.

    The notices about one call form one thread. Certificates are verified, and a recipient whom the server refuses for
    good is logged and left out. A mail program may turn an address in an argument into a link, and only the first link
    in a mail is Bramka's.

    For Microsoft 365 and Gmail, give `access_token`, and Bramka signs in with XOAUTH2. For Microsoft 365 the server is
    `smtp://smtp.office365.com`, the token's scope is `https://outlook.office365.com/.default`, and the application
    needs the permission `SMTP.SendAsApp` and access to the sender's mailbox. A library such as `azure-identity` fetches
    and caches such tokens.

    Args:
        server: `smtp://user:password@host:587` or `smtps://host`, with the user and password percent-encoded.
        sender: The address that the mail is from.
        to: One address, or a list of them. If the server puts off some of them, only those are tried again.
        tls: Whether `smtp://` requires STARTTLS. By default it does, unless the host is this machine.
        access_token: A function, plain or `async`, that gives a valid OAuth access token for each mail, in place of a
            password. The user is the one in `server`, or else `sender`.
        name: Keeps the channel's identity, and so its waiting notices, when the recipients change.

    Raises:
        DefinitionError: The server or an address cannot be read, or there is both a password and a token.

    Example:
        >>> finance = Email("smtps://mail.example.com", sender="bramka@example.com", to=["finance@example.com"])
    """

    def __init__(
        self,
        server: str,
        *,
        sender: str,
        to: str | Sequence[str],
        tls: bool | None = None,
        access_token: Callable[[], str | Awaitable[str]] | None = None,
        name: str | None = None,
    ) -> None:
        try:
            self._server = urlsplit(server.strip())
            self._port = self._server.port or _PORTS[self._server.scheme]
            if self._server.scheme not in _PORTS or not self._server.hostname:
                raise ValueError
        except (ValueError, KeyError):
            raise DefinitionError(
                "Email needs a server such as smtp://user:password@host:587 or smtps://host, percent-encoded."
            ) from None
        self._host = self._server.hostname
        self._starttls = self._server.scheme == "smtp" and (not is_loopback(self._host) if tls is None else tls)
        self._sender = _address(sender)
        self._to = [_address(one) for one in ([to] if isinstance(to, str) else to)]
        if not self._to:
            raise DefinitionError("Email needs at least one address in to=.")
        if access_token is not None and (self._server.password or not callable(access_token)):
            raise DefinitionError("Email: access_token= is a function that gives a token, in place of a password.")
        self._access_token = access_token
        self._recipients = list(dict.fromkeys(one.addr_spec for one in self._to))
        self._id = self._whole_id = f"email:{name or fingerprint(sorted(one.addr_spec for one in self._to))[:8]}"
        # Its own threads: a silent server must not use up the ones that tools and name look-ups run in.
        self._threads = ThreadPoolExecutor(4, "bramka-email")

    @property
    def id(self) -> str:
        return self._id

    @property
    def parts(self) -> Sequence[Channel]:
        return [self._only_to(recipient) for recipient in self._recipients]

    async def send(self, notice: Notice) -> None:
        in_thread = asyncio.get_running_loop().run_in_executor
        token = await in_thread(self._threads, self._access_token) if self._access_token else None
        if inspect.isawaitable(token):
            token = await token
        if self._access_token and not (isinstance(token, str) and token.strip()):
            raise SetupError(f"access_token= gave a {type(token).__name__}, and not a token's text")
        refused = await in_thread(self._threads, self._submit, self._message(notice), token)
        put_off = {recipient: code for recipient, code in refused.items() if code < 500}
        for recipient in refused.keys() - put_off:
            logger.warning("The mail server refuses %s (SMTP %d) for good.", recipient, refused[recipient])
        if put_off:
            answers = ", ".join(f"SMTP {code} for {recipient}" for recipient, code in put_off.items())
            raise PartlyDelivered(f"it answered {answers}", [self._only_to(recipient).id for recipient in put_off])

    def _only_to(self, recipient: str) -> "Email":
        """The same mail, with the same headers, in an envelope for one recipient."""
        part = copy.copy(self)
        part._recipients, part._id = [recipient], f"{self._whole_id}/{fingerprint(recipient)[:8]}"
        return part

    def _message(self, notice: Notice) -> EmailMessage:
        message = EmailMessage(_POLICY)
        message["From"], message["To"], message["Date"] = self._sender, self._to, notice.record.at
        # "=?" starts an encoded word, which a mail program would decode into text that nobody has checked.
        message["Subject"] = notice.title.replace("=?", "= ?")
        message["Message-ID"] = f"<{notice.id}.{fingerprint(self._whole_id)[:8]}@{self._sender.domain}>"
        message["References"] = f"<{notice.record.details['call_id']}@{self._sender.domain}>"
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(f"{notice.title}\n\nOpen in the inbox:\n{notice.link}\n\n{notice.text}\n")
        return message

    def _submit(self, message: EmailMessage, token: str | None) -> dict[str, int]:
        """Gives the code with which each recipient was refused, if others were not."""
        try:
            with closing(self._connect()) as smtp:
                if self._starttls:
                    smtp.starttls(context=ssl.create_default_context())
                self._sign_in(smtp, token)
                refused = smtp.send_message(message, to_addrs=self._recipients)
                with suppress(OSError):  # The mail has gone, and a failure now would send it again.
                    smtp.quit()
        except ssl.SSLCertVerificationError as error:
            raise SetupError(f"its certificate is not trusted ({error.verify_message})") from None
        except smtplib.SMTPRecipientsRefused as error:
            codes = ", ".join(sorted({str(code) for code, _ in error.recipients.values()}))
            raise SetupError(f"it refused every recipient (SMTP {codes})") from None
        except smtplib.SMTPNotSupportedError as error:
            raise SetupError(str(error).rstrip(".")) from None
        except smtplib.SMTPResponseException as error:
            raise SetupError(f"it answered SMTP {error.smtp_code}") from None
        return {recipient: code for recipient, (code, _) in refused.items()}

    def _sign_in(self, smtp: smtplib.SMTP, token: str | None) -> None:
        user = unquote(self._server.username or "")
        if token:
            proof = f"user={user or self._sender.addr_spec}\x01auth=Bearer {token.strip()}\x01\x01"
            smtp.ehlo_or_helo_if_needed()
            # A token is too long for the command's own line. A challenge with text is an error, to be answered empty.
            smtp.auth("XOAUTH2", lambda challenge=None: "" if challenge else proof, initial_response_ok=False)
        elif user:
            smtp.login(user, unquote(self._server.password or ""))

    def _connect(self) -> smtplib.SMTP:
        if self._server.scheme == "smtps":
            return smtplib.SMTP_SSL(
                self._host, self._port, timeout=_SILENCE_SECONDS, context=ssl.create_default_context()
            )
        return smtplib.SMTP(self._host, self._port, timeout=_SILENCE_SECONDS)


def _address(text: str) -> Address:
    try:
        return Address(addr_spec=text.strip())
    except (ValueError, IndexError, MessageError):
        raise DefinitionError(f"Email: {text!r} is not one plain address, such as finance@example.com.") from None
