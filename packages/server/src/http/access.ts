import type { Principal } from '@metaq/broker';
import { type Credentials, MetaqError } from '@metaq/common/protocol';
import type { FastifyInstance, FastifyRequest } from 'fastify';
import { CrossSiteGuard } from './cross-site-guard.ts';

/** Throws unless the caller has the right to use the topic or the group in the URL. */
type RightCheck = (principal: Principal, params: { topic: string; group: string }) => void;

/** Says who may call a route. A route that is open to any user must filter its reply by that user's rights. */
export type Access = 'public' | 'user' | 'admin' | RightCheck;

declare module 'fastify' {
  interface FastifyContextConfig {
    /** Every route must set this, or the server refuses to start. */
    access?: Access;
  }
  interface FastifyRequest {
    /** This is the authenticated caller. It is not set on a public route. */
    principal: Principal;
  }
}

/** Checks the origin, the credentials and the rights of each request, before its body is read. */
export function guardRoutes(http: FastifyInstance): void {
  const { users, certificates } = http.backend.security;
  const site = new CrossSiteGuard(http.backend.config.system, certificates);
  http.decorateRequest('principal');
  http.addHook('onRoute', ({ method, url, config }) => {
    if (!config?.access)
      throw new MetaqError('INTERNAL', `The route ${method} ${url} must say who may call it.`);
  });
  http.addHook('onRequest', async (request) => {
    const { access } = request.routeOptions.config;
    // Health probes may use any host name, and their replies are of no use to a hostile page.
    if (access === 'public') return;
    const refusal = site.refusalOf(request.headers);
    if (refusal) throw refusal;
    const credentials = credentialsOf(request);
    if (!credentials && users.areConfigured)
      throw new MetaqError('UNAUTHENTICATED', 'Send a user name and a password with Basic authentication.');
    request.principal = users.recognize(credentials) ?? (await users.authenticate(credentials, request.ip));
    if (access === 'admin')
      request.principal.checkAdmin(`call ${request.method} ${request.routeOptions.url}`);
    else if (typeof access === 'function')
      access(request.principal, request.params as Parameters<RightCheck>[1]);
  });
}

function credentialsOf({ headers: { authorization = '' } }: FastifyRequest): Credentials | undefined {
  const encoded = /^basic +(\S+)$/i.exec(authorization)?.[1];
  const [, user, password] =
    (encoded && /^([^:]*):(.*)$/s.exec(Buffer.from(encoded, 'base64').toString())) || [];
  return user === undefined || password === undefined ? undefined : { user, password };
}
