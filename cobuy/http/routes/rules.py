"""Routes that read and write merchandising rules. A successful write is durable, and every later read shows it."""

from typing import Any

from litestar import Request, delete, get, put
from litestar.exceptions import NotFoundException
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromPath

from cobuy.http.auth import Access
from cobuy.operations.rule_store import MerchandisingRuleStore, describe_missing_rule
from cobuy.service.service import Service
from streams.schema.rules import MAX_RULE_BYTES, MerchandisingRule, decode_merchandising_rule, validate_rule_id

RULE_PATH = "/v1/rules/{rule_id:str}"


def create_rule_handlers(service: Service) -> list[HTTPRouteHandler]:
    call_store = service.writes.rule_store.call_async

    @get("/v1/rules", response_type=dict[str, MerchandisingRule])
    async def list_rules() -> Any:
        """List the merchandising rules by id, including those that have ended or not started."""
        return await call_store(MerchandisingRuleStore.read_rules)

    @get(RULE_PATH, response_type=MerchandisingRule)
    async def get_rule(rule_id: FromPath[str]) -> Any:
        """Return one merchandising rule."""
        validate_rule_id(rule_id)
        if rule := (await call_store(MerchandisingRuleStore.read_rules)).get(rule_id):
            return rule
        raise NotFoundException(describe_missing_rule(rule_id))

    @put(
        RULE_PATH,
        access=Access.WRITE,
        request_max_body_size=MAX_RULE_BYTES,
        request_type=MerchandisingRule,
        response_type=MerchandisingRule,
    )
    async def put_rule(rule_id: FromPath[str], request: Request[Any, Any, Any]) -> Any:
        """Create or replace a merchandising rule."""
        validate_rule_id(rule_id)
        rule = decode_merchandising_rule(await request.body())
        await call_store(MerchandisingRuleStore.put_rule, rule_id, rule)
        return rule

    @delete(RULE_PATH, access=Access.WRITE)
    async def delete_rule(rule_id: FromPath[str]) -> None:
        """Delete a merchandising rule."""
        validate_rule_id(rule_id)
        if not await call_store(MerchandisingRuleStore.delete_rule, rule_id):
            raise NotFoundException(describe_missing_rule(rule_id))

    return [list_rules, get_rule, put_rule, delete_rule]
