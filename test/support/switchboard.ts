import { once } from 'node:events';
import { createServer, type Socket } from 'node:net';
import { reservePort } from '../../packages/testing/src/ports.ts';
import type { FaultProxy } from './proxy.ts';

/** Chooses by the first bytes that a caller sends, and may alter them. */
type Route = (first: Buffer, socket: Socket) => FaultProxy | Promise<FaultProxy>;

/** One port on loopback in front of several fault proxies, so that its callers can be cut off one by one. */
export class Switchboard {
  port = 0;
  readonly #route: Route;
  readonly #listener = createServer({ noDelay: true }, (socket) => this.#accept(socket));
  readonly #sockets = new Set<Socket>();

  constructor(route: Route) {
    this.#route = route;
  }

  /** On the same port as before, if there was one. */
  async open() {
    if (this.#listener.listening) return;
    this.port ||= await reservePort();
    await once(this.#listener.listen(this.port, '127.0.0.1'), 'listening');
  }

  /** New callers are refused, as by the port of a process that has ended. */
  shut() {
    this.#listener.close();
  }

  close() {
    this.shut();
    for (const socket of this.#sockets) socket.destroy();
  }

  #accept(socket: Socket) {
    this.#sockets.add(socket);
    socket.on('error', () => {}).on('close', () => this.#sockets.delete(socket));
    socket.once('data', async (first: Buffer) => {
      socket.pause().unshift(first);
      const proxy = await this.#route(first, socket);
      if (socket.destroyed) return;
      proxy.accept(socket);
      socket.resume();
    });
  }
}
