import { createServer, type RequestListener, type Server } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import type { Security } from '@metaq/broker';
import {
  HEADERS_TIMEOUT_MS,
  KEEP_ALIVE_MS,
  MAX_CONNECTIONS,
  REQUEST_TIMEOUT_MS,
  STALLED_MS,
} from './limits.ts';

const OPTIONS = {
  headersTimeout: HEADERS_TIMEOUT_MS,
  requestTimeout: REQUEST_TIMEOUT_MS,
  keepAliveTimeout: KEEP_ALIVE_MS,
  connectionsCheckingInterval: 1000,
};

/** Creates the Node server that fastify runs on. With certificates it serves HTTPS, and picks up reloaded ones. */
export function createNodeServer(certificates: Security['certificates'], handler: RequestListener): Server {
  const tlsOptions = { ...OPTIONS, ...certificates?.serverOptions, handshakeTimeout: HEADERS_TIMEOUT_MS };
  const tlsServer = certificates && createSecureServer(tlsOptions, handler);
  certificates?.on('change', () => tlsServer?.setSecureContext(certificates.serverOptions));
  const server = tlsServer ?? createServer(OPTIONS, handler);
  server.maxConnections = MAX_CONNECTIONS;
  return server.setTimeout(STALLED_MS);
}
