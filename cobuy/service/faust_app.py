"""All Faust code: the agents that consume the items and carts topics, each record at least once."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import faust
from aiokafka import errors as kafka_errors
from faust.exceptions import ConsumerNotStarted, ProducerSendError
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from cobuy.runtime.concurrency import retry_while_unavailable
from streams.common.errors import CobuyError, ConfigError, StateError, UnavailableError
from streams.common.health import CrashLoopDetector, HealthProblem
from streams.kafka.admin import Partition, fetch_end_offsets
from streams.kafka.config import KafkaConfig
from streams.kafka.group_consumer import build_lost_records_error
from streams.kafka.records import format_source
from streams.kafka.stuck_partitions import StuckPartitionMonitor
from streams.kafka.topics import MAX_MESSAGE_BYTES

log = logging.getLogger(__name__)
_faust_logger = logging.getLogger("faust.subclasses")  # or their lifecycle messages go to this module's logger

RETRY_SECONDS = 1
SHUTDOWN_TIMEOUT_SECONDS = 2
RESTART_TIMEOUT_SECONDS = 30  # a consumer that is not stopped completely keeps its partitions
IDLE_COMMIT_SECONDS = 5
STUCK_TIMEOUT_SECONDS = 60
MAX_BATCH_SIZE = 1_000  # records in one fetch
ITEM_BATCH_SECONDS = 0.05
CART_CONCURRENCY = 16
CART_COMMIT_DELAY_SECONDS = 1  # a commit after each fetch would add its round trip to the latency of most carts


class ConsumedRecord(Protocol):
    topic: str
    partition: int
    offset: int
    value: bytes | None


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    """Reads committed records only. To commit, it stops fetching until every fetched record has been processed.

    Faust's own acknowledgements cannot give that guarantee: it also acknowledges a record whose agent raised or
    was cancelled, and the records that it discards during a rebalance or a shutdown.
    """

    app: _App
    logger = _faust_logger
    _next_commit_time = 0.0

    def _create_worker_consumer(self, transport: driver.Transport) -> Any:
        # Faust's only setting for this is `exactly_once`, which has open duplicate-delivery bugs.
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"  # read when the consumer starts
        return consumer

    async def getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        # An idle consumer commits too: its position advances past transaction markers, which expire like records.
        if time.monotonic() >= self._next_commit_time:
            try:
                await asyncio.wait_for(self.app.all_processed.wait(), timeout)
            except TimeoutError:
                return {}
            with suppress(kafka_errors.CommitFailedError, kafka_errors.IllegalStateError):  # raised in a rebalance
                await self.call_thread(self._ensure_consumer().commit)
                self._next_commit_time = time.monotonic() + IDLE_COMMIT_SECONDS
        try:
            batches = await super().getmany(active_partitions, timeout)
        except kafka_errors.NoOffsetForPartitionError:  # `seek_to_committed` is about to set the position
            return {}
        except kafka_errors.OffsetOutOfRangeError as error:
            cause = "the stored offset has left retention, or the topic was recreated"
            self.app.report_failure(build_lost_records_error(next(iter(error.args[0])), cause))
            return {}
        if batches:
            self.app.mark_fetched(batches)
            self._next_commit_time = min(self._next_commit_time, time.monotonic() + self.app.commit_delay_seconds)
        return batches

    async def seek_to_committed(self) -> Mapping[TP, int]:
        """Also rewind the partitions whose committed offset is absent or 0, which aiokafka leaves as they are."""
        consumer = self._ensure_consumer()
        for partition in consumer.assignment():
            offset = await self.call_thread(consumer.committed, partition)
            if offset is None:
                offset = (await self.earliest_offsets(partition))[partition]
                if offset and self.app.requires_first_record:
                    cause = "the group has no offset, and the oldest records have expired"
                    self.app.report_failure(build_lost_records_error(partition, cause))
                    offset = 0  # out of range, so nothing is fetched
            await self.call_thread(consumer.seek, partition, offset)
        committed_offsets = await super().seek_to_committed()
        self.app.clear_pending_records()
        return committed_offsets


class _Consumer(driver.Consumer):
    logger = _faust_logger

    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)


class _Transport(driver.Transport):
    Consumer = _Consumer


class _App(faust.App):
    """A Faust app in the consumer group `<prefix>-<group_name>`. It can be run once."""

    logger = _faust_logger
    requires_first_record = False  # whether a partition without a committed offset must start at offset 0
    commit_delay_seconds = 0.0  # from a fetch to the commit of its records; at 0, each batch is committed

    def __init__(self, kafka: KafkaConfig, group_name: str, **options: Any) -> None:
        settings, loop = kafka.settings, asyncio.get_running_loop()
        super().__init__(
            f"{settings.prefix}-{group_name}",
            broker=[f"kafka://{address}" for address in kafka.broker_addresses],
            broker_credentials=_build_credentials(kafka),
            broker_session_timeout=settings.session_seconds,
            broker_request_timeout=max(90, settings.session_seconds),
            broker_heartbeat_interval=min(1, settings.session_seconds / 4),
            broker_max_poll_records=MAX_BATCH_SIZE,
            consumer_max_fetch_size=MAX_MESSAGE_BYTES,
            producer_max_request_size=MAX_MESSAGE_BYTES,
            key_serializer="raw",
            value_serializer="raw",
            topic_allow_declare=False,
            stream_recovery_delay=0,  # there are no tables to recover
            stream_wait_empty=False,
            web_enabled=False,
            loop=loop,
            **options,
        )
        self.transport = _Transport(self.conf.broker_consumer, self)
        self.get_assignment = self.consumer.assignment  # creates the consumer now, not on the caller's thread
        self.all_processed = asyncio.Event()
        self._pending_records: set[tuple[TP, int]] = set()  # the partition and offset of each
        self._failure: asyncio.Future[BaseException] = loop.create_future()
        self.clear_pending_records()

    async def on_first_start(self) -> None:
        """Skip the creation of table directories in the working directory: there are no tables."""

    async def run_until_failure(self) -> BaseException:
        """Run the app, stop it after its first failure, and return that failure."""
        task, stop_timeout = asyncio.create_task(self._run()), SHUTDOWN_TIMEOUT_SECONDS
        try:
            error = await asyncio.shield(self._failure)
            if not isinstance(error, StateError):
                stop_timeout = RESTART_TIMEOUT_SECONDS
            return error
        finally:
            task.cancel()
            with suppress(Exception):
                await asyncio.wait_for(self.stop(), stop_timeout)

    def report_failure(self, error: BaseException) -> None:
        if not self._failure.done():
            self._failure.set_result(error)

    def add_agent(self, topic: str, process_stream: Callable[[Any], Awaitable[None]], concurrency: int) -> None:
        """Register an agent whose exceptions fail the app. Faust would restart the agent and skip its records."""

        async def run_agent(stream: Any) -> None:
            try:
                await process_stream(stream)
            except Exception as error:
                self.report_failure(error)

        self.agent(self.topic(topic, allow_empty=True, acks=False), name=topic, concurrency=concurrency)(run_agent)

    def mark_fetched(self, batches: Mapping[TP, Sequence[ConsumedRecord]]) -> None:
        self._pending_records.update(
            (partition, record.offset) for partition, records in batches.items() for record in records
        )
        self.all_processed.clear()

    def mark_processed(self, message: ConsumerMessage) -> None:
        if self.is_current(message):
            self._pending_records.discard((message.tp, message.offset))
            if not self._pending_records:
                self.all_processed.set()

    def clear_pending_records(self) -> None:
        self._pending_records.clear()
        self.all_processed.set()

    def is_current(self, message: ConsumerMessage) -> bool:
        """Return whether `message` was fetched after the last rebalance. If not, it will be fetched again."""
        return message.generation_id == self.consumer_generation_id

    async def _run(self) -> None:
        try:
            await self.start()
            await self.wait_until_stopped()
            self.report_failure(self.crash_reason or UnavailableError("Faust has stopped"))
        except Exception as error:
            self.report_failure(self.crash_reason or error)


class _TopicAgent:
    """Runs an app that consumes `topic`, replaces it after each failure, and reports its health."""

    def __init__(self, kafka: KafkaConfig, group_name: str, topic: str) -> None:
        self._kafka, self._group_name, self._topic = kafka, group_name, topic
        self._app: _App | None = None
        self._crash_loop = CrashLoopDetector(f"{topic} agent")
        self._monitor = StuckPartitionMonitor(kafka, group_name, STUCK_TIMEOUT_SECONDS)

    def get_problems(self) -> list[HealthProblem]:
        """Return the current problems. Any thread may call this."""
        return self._crash_loop.get_problems() + self._monitor.get_problems()

    async def run(self) -> None:
        """Run until cancelled. Raise `StateError` if unread records were lost."""
        with self._monitor.run_in_background(self._get_assignment):
            while True:
                self._app = self._create_app()
                error = await self._app.run_until_failure()
                self._app = None
                if isinstance(error, StateError):
                    raise error
                is_expected = isinstance(error, CobuyError | kafka_errors.KafkaError)
                log.warning("restarting the %s agent: %r", self._topic, error, exc_info=None if is_expected else error)
                if await asyncio.to_thread(self._is_broker_reachable):
                    self._crash_loop.record_failure(error)
                await asyncio.sleep(RETRY_SECONDS)

    def _create_app(self) -> _App:
        raise NotImplementedError

    def _get_assignment(self) -> list[Partition]:
        with suppress(ConsumerNotStarted):
            if app := self._app:
                return [partition for partition in app.get_assignment() if partition.topic == self._topic]
        return []

    def _is_broker_reachable(self) -> bool:
        """Query with librdkafka, so that a fault in aiokafka is not mistaken for an outage."""
        try:
            fetch_end_offsets(self._kafka, [(self._topic, 0)])
        except CobuyError as error:
            return isinstance(error, ConfigError)  # the brokers answered with a refusal
        return True


class ItemsAgent(_TopicAgent):
    """Passes batches of the items topic to `store_batch`, on a thread, and commits those for which it returns.

    `has_history` says that the shop has stored orders, so that it must not skip the expired start of the topic.
    """

    def __init__(
        self, kafka: KafkaConfig, store_batch: Callable[[Sequence[ConsumedRecord]], None], has_history: bool
    ) -> None:
        super().__init__(kafka, "ingest", kafka.topics.items)
        self._store_batch, self._has_history = store_batch, has_history

    def _create_app(self) -> _App:
        may_skip = self._kafka.settings.skip_lost_records
        offset_reset = "earliest" if may_skip else "none"
        app = _App(self._kafka, self._group_name, topic_disable_leader=True, consumer_auto_offset_reset=offset_reset)
        app.requires_first_record = self._has_history and not may_skip
        app.add_agent(self._topic, self._process_stream, concurrency=1)
        return app

    async def _process_stream(self, stream: Any) -> None:
        async for events in stream.take_events(MAX_BATCH_SIZE, within=ITEM_BATCH_SECONDS):
            messages = [event.message for event in events]
            await retry_while_unavailable(self._store_current, stream.app, messages)
            for message in messages:
                stream.app.mark_processed(message)
            self._monitor.record_progress()

    def _store_current(self, app: _App, messages: list[Any]) -> None:
        """A retry after a rebalance could overwrite newer updates that the partition's next owner has stored."""
        self._store_batch([message for message in messages if app.is_current(message)])


class CartsAgent(_TopicAgent):
    """Sends `build_reply(cart)` for each cart, or `build_error_reply(detail)` if Kafka refuses that reply."""

    def __init__(
        self,
        kafka: KafkaConfig,
        build_reply: Callable[[bytes | None], bytes],
        build_error_reply: Callable[[str], bytes],
    ) -> None:
        super().__init__(kafka, "serve", kafka.topics.carts)
        self._reply_topic = kafka.topics.cart_bundles
        self._build_reply, self._build_error_reply = build_reply, build_error_reply

    def is_leader(self) -> bool:
        """Return whether the consumer group has elected this server."""
        with suppress(ConsumerNotStarted):
            return self._app is not None and self._app.is_leader()
        return False

    def _create_app(self) -> _App:
        app = _App(self._kafka, self._group_name)
        app.commit_delay_seconds = CART_COMMIT_DELAY_SECONDS
        app.add_agent(self._topic, self._process_stream, CART_CONCURRENCY)
        return app

    async def _process_stream(self, stream: Any) -> None:
        async for event in stream.events():
            message = event.message
            reply = self._build_reply(message.value)
            if refusal := await self._send_reply(stream.app, message.key, reply):
                detail = f"{self._reply_topic} refused the reply of {len(reply)} bytes: {type(refusal).__name__}"
                log.warning("%s", detail)
                if refusal := await self._send_reply(stream.app, message.key, self._build_error_reply(detail)):
                    source = format_source(message.topic, message.partition, message.offset)
                    log.error("dropped the reply to %s: %s", source, type(refusal).__name__)
            stream.app.mark_processed(message)
            self._monitor.record_progress()

    async def _send_reply(self, app: _App, key: bytes | None, reply: bytes) -> BaseException | None:
        """Retry transient errors. Return None once `reply` is stored, or else the permanent error."""
        while True:  # tenacity would add about 40 microseconds to every cart
            try:
                await app.producer.send_and_wait(self._reply_topic, key, reply, None, None, None)
                return None
            except (kafka_errors.KafkaError, ProducerSendError) as error:
                cause = error.__cause__ or error if isinstance(error, ProducerSendError) else error
                if not getattr(cause, "retriable", False) and not isinstance(cause, kafka_errors.KafkaTimeoutError):
                    return cause
                log.warning("retrying a reply: %r", cause)
                await asyncio.sleep(RETRY_SECONDS)


def _build_credentials(kafka: KafkaConfig) -> Any:
    settings, context = kafka.settings, kafka.create_ssl_context()
    if not settings.username:
        return context
    return faust.SASLCredentials(
        username=settings.username, password=settings.password or "", ssl_context=context, mechanism=settings.mechanism
    )
