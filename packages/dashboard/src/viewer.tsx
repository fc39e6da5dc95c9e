/** These components show who is signed in, and what that user's rights hide. */
import type { Viewer } from '@metaq/server/dashboard';
import { createContext, type VNode } from 'preact';
import { useContext } from 'preact/hooks';
import { Icon } from './components/icon.tsx';
import { Empty } from './components/status.tsx';

/** Holds the signed-in user and its rights. `App` provides it to every page. */
export const CurrentViewer = createContext<Viewer | undefined>(undefined);

export function useViewer(): Viewer {
  return useContext(CurrentViewer) as Viewer;
}

export function SignedIn({ user }: { user: string }): VNode {
  return (
    <span class="user" title={`Signed in as ${user}`}>
      <Icon name="user" />
      <bdi>{user}</bdi>
    </span>
  );
}

/** Replaces the whole page after a 401. That stops the polling, in which each request would be another failed login. */
export function SignedOut(): VNode {
  return (
    <main>
      <div class="empty" role="alert">
        <strong>You are signed out</strong>
        <p>The broker no longer takes this user name and password.</p>
        <button type="button" class="primary" onClick={() => location.reload()}>
          Sign in again
        </button>
      </div>
    </main>
  );
}

/** Replaces an empty list for a user whose rights may hide some of its entries. */
export function HiddenByRights({ noun }: { noun: string }): VNode {
  return (
    <Empty title={`No ${noun} that you may see`}>
      The user <bdi>{useViewer().user}</bdi> is shown only those that its rights in server.ini allow.
    </Empty>
  );
}
