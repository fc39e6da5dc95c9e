import { MetaqError } from '@metaq/common/protocol';
import type { FastifyInstance } from 'fastify';
import { SiteCheck } from './site-check.ts';

/** Who may call a route. */
export type Access = 'public' | 'user' | 'admin';

declare module 'fastify' {
  interface FastifyContextConfig {
    /** Every route must say. One that takes any user checks the rights to its topic or group itself. */
    access?: Access;
  }
}

/** Judges each request before its body is read. */
export function guardRoutes(http: FastifyInstance): void {
  const site = new SiteCheck(http.backend.config.system);
  http.addHook('onRoute', ({ method, url, config }) => {
    if (!config?.access)
      throw new MetaqError('INTERNAL', `The route ${method} ${url} must say who may call it.`);
  });
  http.addHook('onRequest', (request, _reply, done) => {
    // Probes are called by any name, and tell nothing worth a page's while.
    done(request.routeOptions.config.access === 'public' ? undefined : site.refusalOf(request.headers));
  });
}
