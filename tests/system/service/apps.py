"""The same small service in three frameworks. `apps:flask()` and so on make one."""

import os
import time

from work import burn_a, burn_b, burn_child

import profcore


def saving():
    return {"slower_than": 0.3, "output": "slow-{name}-{seq}.profcore"} if os.getenv("SAVE") else {}


def report(id):
    time.sleep(float(id) / 10)
    return str(burn_child(0.05))


def fastapi():
    from fastapi import APIRouter, FastAPI
    from fastapi.responses import PlainTextResponse

    app, router, shop = FastAPI(default_response_class=PlainTextResponse), APIRouter(), FastAPI()

    @app.get("/orders/{id:int}")
    async def in_loop(id: int):
        burn_a(0.05)
        return str(os.getpid())

    @router.post("/{id}")
    def in_thread(id: int):
        burn_b(0.05)
        return str(os.getpid())

    shop.get("/reports/{id}", response_class=PlainTextResponse)(report)
    app.include_router(router, prefix="/invoices")
    app.mount("/shops/{shop}", shop)
    app.add_middleware(profcore.web.ASGIMiddleware, **saving())
    return app


def flask():
    from flask import Blueprint, Flask

    app, blueprint = Flask(__name__), Blueprint("invoices", __name__, url_prefix="/invoices")

    @app.get("/orders/<int:id>")
    def order(id):
        burn_a(0.05)
        return str(os.getpid())

    @blueprint.post("/<id>")
    def streamed(id):
        burn_b(0.05)
        yield str(os.getpid())

    app.get("/shops/<shop>/reports/<id>")(lambda shop, id: report(id))
    app.register_blueprint(blueprint)
    app.wsgi_app = profcore.web.WSGIMiddleware(app.wsgi_app, **saving())
    return app


def _set_up_django():
    from django.conf import settings
    from django.http import HttpResponse
    from django.urls import include, path

    def order(request, id):
        burn_a(0.05)
        return HttpResponse(os.getpid())

    def invoice(request, id):
        burn_b(0.05)
        return HttpResponse(os.getpid())

    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"])
    globals()["urlpatterns"] = [
        path("orders/<int:id>", order),
        path("invoices/", include([path("<id>", invoice)])),
        path("shops/<shop>/reports/<id>", lambda request, shop, id: HttpResponse(report(id))),
    ]


def django():
    from django.core.wsgi import get_wsgi_application

    _set_up_django()
    return profcore.web.WSGIMiddleware(get_wsgi_application(), **saving())


def django_asgi():
    from django.core.asgi import get_asgi_application

    _set_up_django()
    return profcore.web.ASGIMiddleware(get_asgi_application(), **saving())
