"""A browser's session, and the proof that a form came from one of our pages."""

import secrets
from datetime import timedelta
from typing import Annotated
from urllib.parse import quote, urlencode

from fastapi import Depends, HTTPException, Request

from bramka.activities.store import credentials
from bramka.core.people import Person, Session
from bramka.workers.inbox.desk import AtDesk, Desk

LIFETIME = timedelta(hours=8)


async def begin(request: Request, desk: Desk, session: Session) -> None:
    await end(request, desk)
    request.session["secret"] = await desk.store.write(credentials.sign_in, session, LIFETIME)


async def end(request: Request, desk: Desk) -> None:
    if secret := request.session.get("secret"):
        await desk.store.write_durably(credentials.sign_out, secret)
    request.session.clear()


def csrf_token(request: Request) -> str:
    if "csrf" not in request.session:
        request.session["csrf"] = secrets.token_hex(16)
    return str(request.session["csrf"])


async def check_csrf(request: Request) -> None:
    if request.method in ("GET", "HEAD"):
        return
    sent, expected = str((await request.form()).get("csrf")), request.session.get("csrf")
    # Another port of this host shares our cookies, so the browser's own word on the form's origin counts too.
    ours = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (ours and expected and sent.isascii() and secrets.compare_digest(sent, expected)):
        raise HTTPException(403, "This form is stale or came from another site, so nothing was done. Open it again.")


async def _signed_in(request: Request, desk: AtDesk) -> Person:
    secret, provider = request.session.get("secret"), desk.settings.provider
    session = await desk.store.read(credentials.valid_session, secret) if secret else None
    # The list is asked each time, so that taking someone off it ends their session too.
    if session and (session.token or (provider and session.person in provider.allow)):
        request.state.who = session.person
        return session.person
    raise HTTPException(303, headers={"Location": f"/sign-in?{urlencode({'next': quote(request.scope['path'])})}"})


SignedIn = Annotated[Person, Depends(_signed_in)]
