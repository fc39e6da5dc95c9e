import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';

/** A port on loopback, alone or with its host. */
export type Target = number | { host: string; port: number };
export type Direction = 'requests' | 'replies';

interface Link {
  client: Socket;
  server: Socket;
  /** It has lost bytes, so nothing that follows them could be understood. */
  broken: boolean;
}

export async function startProxy(target: Target) {
  const proxy = new FaultProxy(target);
  await proxy.listen();
  return proxy;
}

/** A TCP proxy on loopback that breaks on request. A fault holds for present and future links until `heal`. */
export class FaultProxy {
  port = 0;
  /** How many connections have come, refused ones too. */
  connections = 0;
  /** How many bytes have been passed on, and how many thrown away. */
  readonly passed = { requests: 0, replies: 0 };
  readonly dropped = { requests: 0, replies: 0 };

  #target: Target;
  readonly #listener = createServer({ noDelay: true }, (client) => this.accept(client));
  readonly #links = new Set<Link>();
  readonly #dropping = new Set<Direction>();
  /** In a black hole: all that is waiting to be passed on, in order. */
  #held: (() => void)[] | undefined;
  #refusing = false;
  #cut: { direction: Direction; bytesLeft: number; done: () => void } | undefined;

  constructor(target: Target) {
    this.#target = target;
  }

  get address() {
    return `127.0.0.1:${this.port}`;
  }

  async listen() {
    await once(this.#listener.listen(0, '127.0.0.1'), 'listening');
    this.port = (this.#listener.address() as AddressInfo).port;
  }

  /** Closes every link. New ones are let through. */
  cut() {
    for (const link of this.#links) this.#destroy(link);
  }

  /** Closes every link, and resets each new one. */
  refuse() {
    this.#refusing = true;
    this.cut();
  }

  /** Nothing passes, not even a close. As TCP would, `heal` delivers it all late; call `cut` first to lose it. */
  blackHole() {
    this.#held ??= [];
  }

  /** Throws away the bytes of one direction. `heal` closes the links that lost any. */
  drop(direction: Direction) {
    this.#dropping.add(direction);
  }

  /** Passes on `bytes` more in that direction, then closes the link in mid-stream. Resolves when it has. */
  cutAfter(direction: Direction, bytes: number) {
    return new Promise<void>((done) => {
      this.#cut = { direction, bytesLeft: bytes, done };
    });
  }

  /** New links go to `target`. */
  retarget(target: Target) {
    this.#target = target;
  }

  heal() {
    const held = this.#held ?? [];
    this.#held = undefined;
    this.#refusing = false;
    this.#cut = undefined;
    this.#dropping.clear();
    for (const link of this.#links) if (link.broken) this.#destroy(link);
    for (const step of held) step();
  }

  async close() {
    this.refuse();
    await new Promise((resolve) => this.#listener.close(resolve));
  }

  [Symbol.asyncDispose]() {
    return this.close();
  }

  /** Takes a connection, which may have come in on another listener. */
  accept(client: Socket) {
    this.connections++;
    client.on('error', () => {});
    if (this.#refusing) {
      client.resetAndDestroy();
      return;
    }
    const target =
      typeof this.#target === 'number' ? { host: '127.0.0.1', port: this.#target } : this.#target;
    const server = connect({ host: target.host, port: target.port, noDelay: true }).on('error', () => {});
    const link = { client, server, broken: false };
    this.#links.add(link);
    this.#relay(link, 'requests', client, server);
    this.#relay(link, 'replies', server, client);
  }

  #relay(link: Link, direction: Direction, from: Socket, to: Socket) {
    const pass = (step: () => void) => (this.#held ? this.#held.push(step) : step());
    // Otherwise Node would answer a close at once, even from inside a black hole.
    from.allowHalfOpen = true;
    from.on('data', (bytes: Buffer) => {
      if (this.#held) from.pause();
      pass(() => this.#forward(link, direction, from, to, bytes));
    });
    to.on('drain', () => from.resume());
    from.on('end', () => pass(() => to.end()));
    from.on('close', () =>
      pass(() => {
        to.destroySoon();
        if (to.destroyed) this.#links.delete(link);
      }),
    );
  }

  #forward(link: Link, direction: Direction, from: Socket, to: Socket, bytes: Buffer) {
    from.resume();
    if (!to.writable) return;
    if (this.#dropping.has(direction)) {
      link.broken = true;
      this.dropped[direction] += bytes.length;
      return;
    }
    const cut = this.#cut?.direction === direction ? this.#cut : undefined;
    if (cut && bytes.length >= cut.bytesLeft) {
      this.#cut = undefined;
      this.passed[direction] += cut.bytesLeft;
      to.end(bytes.subarray(0, cut.bytesLeft), () => {
        this.#destroy(link);
        cut.done();
      });
      return;
    }
    if (cut) cut.bytesLeft -= bytes.length;
    this.passed[direction] += bytes.length;
    if (!to.write(bytes)) from.pause();
  }

  #destroy(link: Link) {
    link.client.destroy();
    link.server.destroy();
    this.#links.delete(link);
  }
}
